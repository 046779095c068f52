// softmax, log_softmax, layer_norm and rms_norm.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact::rowwise {

void add_operations(std::vector<Operation>& operations);

}  // namespace dnnact::rowwise
