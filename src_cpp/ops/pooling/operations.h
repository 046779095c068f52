// max_pool and average_pool, over the last two axes of four. Only programs call them.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact::pooling {

void add_operations(std::vector<Operation>& operations);

}  // namespace dnnact::pooling
