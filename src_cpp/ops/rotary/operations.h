// The rotary embedding: x * cos + cat(-second half, first half) * sin. Only programs call it.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact::rotary {

void add_operations(std::vector<Operation>& operations);

}  // namespace dnnact::rotary
