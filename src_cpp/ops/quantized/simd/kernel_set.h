// What int8 products ask of an instruction set. Only plain data crosses this boundary, and every
// set gives the same bits.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace dnnact::quantized {

// Each so many terms of a row are rotated together. A row is filled up with zeros to a multiple.
constexpr int64_t kRotated = 64;
// The terms whose bit is set are negated first. The bits are a bent function, so a common mean
// comes out evenly spread. Pickles depend on both constants.
constexpr uint64_t kSigns = 0xaaf03c990069335a;
// A 32-bit lane multiplies so many terms at once.
constexpr int64_t kGroup = 4;

struct RowFacts {
  float scale;  // NaN if the row is not finite
  int32_t sum;  // of its values
};

// Without VNNI, two neighbouring products are added in 16 bits, and would saturate if their values
// of x added up to more than 128. That is so in about 3% of the groups. Their second and fourth
// values move from the row to a list, and are multiplied in a step of their own.
struct Excess {
  static constexpr int32_t kEnd = INT32_MAX;

  int32_t group;
  uint32_t values;  // as a group, whose first and third are 0
};

// Quantized rows. Strides count items.
struct Rows {
  int8_t* values;
  int64_t stride;
  RowFacts* facts;
  Excess* excess;  // null if the kernel needs none
  int64_t excess_stride;
};

// out = sums * scales + addend + bias, in float32. Each pointer is at the first row and column, and
// strides are in bytes.
struct Scaling {
  const float* scales;  // the columns'
  const char* bias;     // these two may be null
  const char* addend;
  int64_t addend_stride;
  char* out;  // may be the sums or the addend
  int64_t out_stride;
  int64_t columns;
};

// Some rows of x times a panel of a few strips of the weight, over a chunk of the depth. A strip
// has a group of each of its columns side by side, then the next group, and so on.
struct Block {
  Rows x;
  int64_t rows;
  const char* panel;
  int64_t strips;
  int64_t strip_stride;
  int64_t first;  // of the chunk. Later chunks add to the sums
  int64_t depth;
  char* sums;  // int32
  int64_t sums_stride;
  const Scaling* scaling;  // with the last chunk
  const char* next;        // the next call's panel, to prefetch
};

struct Multiplier {
  void (*multiply)(const Block& block);
  int64_t tile_rows;
  int64_t panel;  // in columns
  // Null if its products cannot saturate. `excess` has room for each group and the end.
  void (*take_excess)(int8_t* values, int64_t depth, Excess* excess);
  const char* name;
};

struct KernelSet {
  // `room` takes a float for each value. The row's values times its scale stand for the rotated row
  // over kRotated.
  RowFacts (*quantize)(const char* row, DType dtype, int64_t depth, float* room, int8_t* values);
  void (*scale)(const char* sums, int64_t stride, const RowFacts* facts, int64_t rows,
                const Scaling& scaling);
  int64_t strip;  // in columns
  // What is added to each of a strip's values, for instructions that take them without a sign.
  uint8_t offset;
  Multiplier plain;
  Multiplier with_dot_products;  // VNNI, or Arm's sdot. It may be all null
};

// Of the chosen instruction set.
const KernelSet& kernels();
const Multiplier& multiplier();

}  // namespace dnnact::quantized
