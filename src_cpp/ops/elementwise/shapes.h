// The family's shape rules: where each array lies in the domain that the loop walks.
#pragma once

#include <optional>

#include "cache/plan.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::elementwise {

struct Placement {
  Dims domain;
  Dims order;  // its axes, slowest first
  // The axis of the domain at which each array's own axis 0 lies.
  int first_axis[2] = {0, 0};
  int result_first_axis = 0;
  Layout result;
  SmallVector<Extent::Term> extents;  // of the result
};

// Each refuses shapes that do not fit.
Placement place_inputs(const Request& request, Pairing pairing, std::optional<int> axis);
// The result has the shape that is the request's one parameter.
Placement place_sum(const Request& request);

}  // namespace dnnact::elementwise
