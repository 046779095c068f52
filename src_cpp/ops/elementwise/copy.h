// The plainest elementwise jobs, for any family and for the binding. They run on the CPU unless
// they are given a stream, on whose device the arrays then lie.
#pragma once

#include "base/view.h"
#include "cuda/driver.h"

namespace dnnact::elementwise {

// Between any layouts and dtypes of one shape, rounding once.
void copy(const View& from, const View& to, cuda::Stream* stream = nullptr);
void fill_with_zeros(const View& view, cuda::Stream* stream = nullptr);

}  // namespace dnnact::elementwise
