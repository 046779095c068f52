// Every operation of every family.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact {

const std::vector<Operation>& catalog();

}  // namespace dnnact
