// The forward pass on kernels that read the images in place, skip the padding, and apply a clamping
// activation in registers.
#pragma once

#include "ops/conv/ending.h"
#include "ops/conv/problem.h"

namespace dnnact::conv {

// They take one or two spatial axes, and filters that fill whole registers. If there are groups,
// the layer is depthwise, or each group has whole strips of filters.
bool can_run_directly(const Geometry& sizes);
// Whether they are faster than oneDNN too. Then the layer is depthwise, pointwise without a stride,
// has few channels or has groups, its weight is packed, and no array needs a copy.
bool is_faster_directly(const Problem& problem);

// Images have their channels last, and the batch is not empty.
void forward_directly(const Geometry& sizes, const View& x, const View& weight,
                      const Ending& ending);

}  // namespace dnnact::conv
