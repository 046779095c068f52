// Which oneDNN algorithm computes an operation, and where it can be trusted.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "core/catalog.h"
#include "cpu/kernels.h"

namespace dnnact::cpu::onednn {

enum class Family : uint8_t { kEltwise, kBinary, kPrelu };

struct Recipe {
  Family family = Family::kEltwise;
  dnnl::algorithm algorithm = dnnl::algorithm::undef;
  float alpha = 0;
  float beta = 0;
  // By input slot. An element outside a range is redone with the operation's own formula.
  std::optional<Trust> trust[3];
};

bool has_recipe(const Operation& op);
// Refuses what oneDNN lacks.
Recipe find_recipe(const Operation& op, const Reals& reals, Pass pass);

}  // namespace dnnact::cpu::onednn
