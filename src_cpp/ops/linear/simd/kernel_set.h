// What a product asks of an instruction set. Only plain data crosses this boundary.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace dnnact::linear {

// How a kernel reads B. With kPairs, A is bfloat16 too and the processor multiplies two neighbours
// along the depth at once; otherwise A has the compute type, and B is widened to that.
enum class Format : uint8_t { kPlain, kFloat16, kBFloat16, kPairs };
constexpr int kFormatCount = 4;

// Rows of B that stream from memory side by side. More would fight over the same cache sets.
constexpr int64_t kStreams = 8;

enum class Start : uint8_t {
  kZero,
  kResume,  // from what C holds, as if the last call had gone on
  kAdd,     // from zero, and the sums are added to C
};

// C (rows x columns) = A (rows x depth) times B. Strides are in bytes. C has the compute type, and
// room for whole tiles of columns.
struct Block {
  const char* a;
  int64_t a_row_stride;    // these two are for the outer kernels
  int64_t a_depth_stride;  // from one pair to the next under kPairs
  const char* b;
  int64_t b_stride;
  char* c;
  int64_t c_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Start start;
  const char* next_b;  // where the next call will begin, to prefetch
};

// For one compute type. No kernel reads outside its operands, and no sum's order depends on the
// number of rows or columns.
struct KernelSet {
  using Kernel = void (*)(const Block&);

  // B is columns x depth, and each element of C is a dot product of two rows. A is what
  // `interleave` made of its rows.
  Kernel dot[kFormatCount];
  void (*interleave[kFormatCount])(const char* a, int64_t stride, int64_t rows, int64_t depth,
                                   char* to);
  int64_t dot_rows;

  // B is depth x columns, and C grows by an outer product at a time. The columns are whole strips,
  // and under kPairs the depth is even.
  Kernel outer[kFormatCount];
  // The same on what `pack` made of B, for any columns and depth.
  Kernel outer_packed[kFormatCount];
  int64_t outer_rows;
  int64_t strip;  // in columns

  // Widens B, or interleaves its pairs, into strips that are filled up with zeros. A strip's rows
  // are `to_stride` apart, and the strips `strip_stride`.
  void (*pack[kFormatCount])(const char* b, int64_t b_stride, int64_t depth, int64_t columns,
                             char* to, int64_t to_stride, int64_t strip_stride);

  // B is one dense strip of bfloat16, and `widened` has room for it in float32. Null in float64.
  void (*widening)(const Block& block, char* widened);
};

// Of the chosen instruction set.
const KernelSet& kernels_for(DType compute);
// Whether they, and the processor, take kPairs.
bool multiplies_pairs();

}  // namespace dnnact::linear
