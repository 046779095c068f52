// What a row operation asks of an instruction set. Only plain data crosses this boundary.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/signature.h"

namespace dnnact::rowwise {

enum class Kind : uint8_t { kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm };
constexpr int kKindCount = 4;
constexpr bool is_norm(Kind kind) { return kind == Kind::kLayerNorm || kind == Kind::kRmsNorm; }

constexpr int64_t kLongestAcross = 32;
// A long row is reduced in segments of this length, whichever threads take them.
constexpr int64_t kSegment = 16384;

// Rows of the compute type.
struct Rows {
  char* data;
  int64_t stride;  // in bytes, along the axis that is not dense
};

// A null pointer is for something absent or not wanted.
struct Tile {
  Rows x;  // forward's result under Pass::kFromOutput
  Rows dy;
  Rows out;  // the result or dx. Forward's may be x
  const char* weight;
  const char* bias;
  char* dweight;  // these two are added to
  char* dbias;
  int64_t rows;
  int64_t length;
  double eps;
  int64_t useful_threads;  // for the segments of one row
  bool flushes;
  bool prefetches;
};

// For one compute type. No kernel touches memory outside its operands.
struct KernelSet {
  struct Kernels {
    void (*along)(const Tile&);   // on dense rows
    void (*across)(const Tile&);  // on dense columns, up to kLongestAcross of them
    // With the bits of `across`, on dense rows that `out` does not overlap. It may be null.
    void (*across_rows)(const Tile&);
  };
  Kernels of[kKindCount][kPassCount];
};

// Of the chosen instruction set.
const KernelSet& kernels_for(DType compute);

// For the kernels. Reduces each segment of a row to two values, and then those, in order: to their
// sums, or to the largest.
struct Totals {
  long double first;
  long double second;
};
using Reducer = Totals (*)(const void* closure, int64_t first, int64_t last);
Totals reduce_segments(const Tile& tile, Reducer reducer, const void* closure, bool takes_largest);

}  // namespace dnnact::rowwise
