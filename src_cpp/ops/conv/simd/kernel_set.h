// The direct convolution's kernels, for one instruction set. They compute in float32.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace dnnact::conv {

// Neighbouring outputs of one line or column, for which the same taps lie inside the image:
// out = clamp(sums + bias + residual). Channels are dense, and strides are in bytes.
struct Run {
  int64_t positions;
  int64_t filters;  // whole registers of them
  int64_t rows;     // of those taps
  int64_t columns;
  int64_t depth;  // the channels that a filter reads at each tap

  DType x_dtype;  // these two are float32, or bfloat16 for a depthwise layer
  DType out_dtype;

  const char* x;  // at the first output's first tap
  int64_t x_stride;
  int64_t row_step;  // from tap to tap
  int64_t column_step;

  // Each strip of filters is laid out as (rows, columns, depth, strip).
  const char* weight;  // at the first tap
  int64_t weight_row_step;
  int64_t strip_stride;
  bool is_weight_cached;  // then the next inputs are prefetched in its place

  const char* bias;
  const char* residual;  // may be null
  int64_t residual_stride;
  float low;
  float high;
  char* out;
  int64_t out_stride;
};

struct KernelSet {
  using Kernel = void (*)(const Run& run);
  Kernel dense;
  Kernel depthwise;
  int64_t lanes;
  int64_t strip;  // in filters
  int64_t tile;   // the positions that a kernel takes at once
};

const KernelSet& kernels_for(DType compute);

}  // namespace dnnact::conv
