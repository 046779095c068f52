// The forward pass on dnnact's own kernels, for layers with few products for each byte. They read
// the images in place, skip the padding, and apply a clamping activation in registers.
#pragma once

#include "ops/conv/ending.h"
#include "ops/conv/problem.h"

namespace dnnact::conv {

// It takes a packed float32 weight and channels-last images, with one or two spatial axes. The
// layer is depthwise, pointwise without a stride, has few channels, or has groups of whole strips.
// Its images are float32, or bfloat16 if it is depthwise.
bool can_run_directly(const Problem& problem);

// Images have their channels last, and the batch is not empty.
void forward_directly(const Geometry& sizes, const View& x, const View& weight,
                      const Ending& ending);

}  // namespace dnnact::conv
