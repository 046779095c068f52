// The elementwise family: activations, two-input operations and sum_to_shape.
#pragma once

#include <optional>
#include <vector>

#include "cache/key.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::elementwise {

void add_operations(std::vector<Operation>& operations);

// A formula, and its variant if it has one.
using Variants = std::vector<const FormulaInfo*>;
// Those of an operation of this family; none for any other.
Variants formulas_of(const Operation& op);
// Those of bias_activation, for families that end in an activation.
std::vector<Variants> biased_activations();

// What a request's parameters say. The formula is null if there are no variants.
struct Choice {
  const FormulaInfo* formula = nullptr;
  Reals reals{};
  std::optional<int> axis;
};
Choice choose(const Variants& variants, const Request& request);

}  // namespace dnnact::elementwise
