// What forward does with its sums. Images have their channels last.
#pragma once

#include <optional>

#include "base/view.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::conv {

struct Ending {
  const View* bias;  // may be null
  std::optional<View> residual;
  const elementwise::FormulaInfo* activation;
  elementwise::Reals reals;
  std::optional<View> kept;  // gets the activation's argument
  View out;
};

}  // namespace dnnact::conv
