// Which oneDNN algorithm computes a formula, and where it can be trusted.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "ops/elementwise/job.h"
#include "ops/elementwise/simd/kernel_set.h"

namespace dnnact::elementwise {

struct Recipe {
  enum class Family : uint8_t { kNone, kEltwise, kBinary, kPrelu };
  Family family = Family::kNone;
  dnnl::algorithm algorithm = dnnl::algorithm::undef;
  float alpha = 0;
  float beta = 0;
  // By input slot. An element outside a range is redone with the operation's own formula.
  std::optional<Trust> trust[kOutX] = {};
  bool loses_tail = false;

  bool needs_checks() const { return trust[kIncoming] || trust[kInX] || trust[kInY]; }
};

// Asks the formula's struct.
Recipe find_recipe(const FormulaInfo& formula, const Reals& reals, Pass pass);

}  // namespace dnnact::elementwise
