// What attention asks of an instruction set. Only plain data crosses this boundary.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace dnnact::attention {

// Keys are taken in blocks of so many, with a running maximum of the scores.
constexpr int64_t kKeyBlock = 64;
constexpr int64_t kFewRows = 8;
constexpr int64_t kMostRows = 256;

// How an array's matrices lie. The strides are in bytes.
struct Operand {
  DType dtype;
  bool byte_swapped;
  int64_t row_stride;
  int64_t step;
};

// One query.
struct Row {
  const char* query;
  const char* mask;
  char* out;
  int64_t keys;      // it sees none from this on. No later row of a block has fewer
  double mask_peak;  // see `narrow_mask`; 0 unless the mask is wider than the scores
};

// What the form for many queries multiplies: the compute type, or 16-bit integers.
enum class Products : uint8_t { kFloats, kWords, kWordsWithVnni };

// Up to kMostRows queries, and the head of keys and values that they share.
struct Block {
  Operand query;
  Operand key;
  Operand value;
  Operand mask;
  Operand out;
  const char* keys;
  const char* values;
  const Row* rows;
  int64_t count;
  int64_t depth;
  int64_t value_depth;
  double scale;
  bool has_mask;
  Products products;
};

// For one compute type. A segment of the keys gives each row its sums: the largest score, the sum
// of exp(score - that), and the values summed with those weights. Memory is aligned to 64 bytes.
struct KernelSet {
  struct Form {
    int64_t (*scratch_bytes)(int64_t rows, int64_t keys, int64_t depth, int64_t value_depth);
    void (*attend)(const Block&, int64_t first, int64_t last, char* scratch, char* sums);
  };
  Form many_queries;
  Form few_queries;  // up to kFewRows
  int64_t strip;     // the rows that the first form takes at once
  bool has_words;
  int64_t (*sums_bytes)(int64_t rows, int64_t value_depth);
  void (*merge)(const Block&, char* part, char* total);
  void (*finish)(const Block&, char* sums);
};

// Of the chosen instruction set.
const KernelSet& kernels_for(DType compute);

// For the kernels, where an array's layout or dtype is not one of theirs.
void convert(const char* from, const Operand& source, char* to, const Operand& target, int64_t rows,
             int64_t columns);

// Of a row of a float64 mask: its highest term, or 0 if that is not finite.
double mask_peak(const char* from, const Operand& mask, int64_t count);
// Terms for float32 scores that give the softmax which the float64 ones would. Rounding alone would
// turn the lowest into -inf, and lose the scores beside a term that the whole row shares.
void narrow_mask(const char* from, const Operand& mask, int64_t count, double peak, float* to);

}  // namespace dnnact::attention
