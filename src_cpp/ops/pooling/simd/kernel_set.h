// Pooling's kernels, for one instruction set and compute type.
#pragma once

#include "base/dtype.h"

namespace dnnact::pooling {

// One window of a channels-last image, less the padding. Strides are in bytes.
struct Window {
  const char* start;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  int64_t channels;
  DType dtype;
  double divisor;  // of a mean
};

struct KernelSet {
  using Kernel = void (*)(const Window& window, char* out);
  Kernel maximum;
  Kernel mean;
};

const KernelSet& kernels_for(DType compute);

}  // namespace dnnact::pooling
