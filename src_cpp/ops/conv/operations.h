// conv, alone and with each activation.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact::conv {

void add_operations(std::vector<Operation>& operations);

}  // namespace dnnact::conv
