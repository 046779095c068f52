// The rotary embedding's kernel, for one instruction set and compute type.
#pragma once

#include "base/dtype.h"

namespace dnnact::rotary {

// Rows without gaps, of twice `half` items.
struct Rows {
  enum Array : uint8_t { kX, kCos, kSin, kOut, kCount };

  char* starts[kCount];
  int64_t strides[kCount];
  int64_t count;
  int64_t half;
  DType dtype;
};

struct KernelSet {
  void (*rotate)(const Rows& rows);
};

const KernelSet& kernels_for(DType compute);

}  // namespace dnnact::rotary
