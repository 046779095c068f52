// The plainest elementwise jobs, for any family and for the binding. They run on the CPU unless
// they are given a stream, on whose device the arrays then lie.
#pragma once

#include "base/view.h"
#include "cuda/driver.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::elementwise {

// Between any layouts and dtypes of one shape, rounding once.
void copy(const View& from, const View& to, cuda::Stream* stream = nullptr);
void fill_with_zeros(const View& view, cuda::Stream* stream = nullptr);

// On the calling thread, for a task of a team.
void copy_alone(const View& from, const View& to, bool accumulate = false);

// `to` has the last axes of `from`, and gets the sum over the others.
void sum_into(const View& from, const View& to, DType compute, bool accumulate);
// The gradient of a formula's first input, where any second is 0. `out` has the compute type.
void apply_backward(const FormulaInfo& formula, const Reals& reals, const View& incoming,
                    const View& x, const View& out);

}  // namespace dnnact::elementwise
