// The elementwise family: activations, two-input operations and sum_to_shape.
#pragma once

#include <vector>

#include "cache/operation.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::elementwise {

void add_operations(std::vector<Operation>& operations);

// The formulas that may serve an operation of this family; none for any other.
std::vector<const FormulaInfo*> formulas_of(const Operation& op);

}  // namespace dnnact::elementwise
