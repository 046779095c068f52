// attention.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact::attention {

void add_operations(std::vector<Operation>& operations);

}  // namespace dnnact::attention
