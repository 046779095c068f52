// Reductions and running sums along the last axis, in int64 or double.
#pragma once

#include "base/element.h"

namespace dnnact::general {

enum class Reduction : uint8_t { kSum, kProduct, kMax, kMin, kArgMax, kArgMin, kRunningSum };
constexpr const char* kReductionNames[] = {"sum",    "prod",   "max",   "min",
                                           "argmax", "argmin", "cumsum"};

// `out` has x's shape, with a last size of 1 unless it gets running sums. Only a sum or a product
// may be of nothing. A NaN is both the largest and the smallest value.
void reduce(Reduction reduction, const TypedView& x, const TypedView& out);

}  // namespace dnnact::general
