// The forward pass of any convolution, as products of matrices on linear's kernels. A patch is a
// row with all the inputs that one output sees.
#pragma once

#include "ops/conv/ending.h"
#include "ops/conv/problem.h"

namespace dnnact::conv {

// Images have their channels last, and the batch is not empty.
void forward_by_patches(const Geometry& sizes, const View& x, const View& weight,
                        const Ending& ending);

}  // namespace dnnact::conv
