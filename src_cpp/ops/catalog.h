// Every operation of every family.
#pragma once

#include <vector>

#include "cache/operation.h"

namespace dnnact {

const std::vector<Operation>& catalog();
// Null if there is none.
const Operation* operation_named(const std::string& name);

}  // namespace dnnact
