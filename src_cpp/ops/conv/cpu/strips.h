// The direct kernels' weight: strips of a few filters, each as (taps..., channels, filters).
#pragma once

#include "ops/product/weight_copy.h"

namespace dnnact::conv {

std::shared_ptr<const product::WeightCopy> in_strips(const View& weight);

}  // namespace dnnact::conv
