#include "ops/attention/operations.h"

#include "ops/attention/plan.h"

namespace dnnact::attention {

void add_operations(std::vector<Operation>& operations) {
  // Only programs call the second. It multiplies 16-bit integers where that is faster.
  for (const bool may_round : {false, true}) {
    operations.push_back(
        {may_round ? "rounded_attention" : "attention",
         {{"query", true}, {"key", true}, {"value", true}, {"mask", true, Operation::Input::kMask}},
         {{"causal", ParameterKind::kFlag}, {"scale", ParameterKind::kOptionalReal}},
         nullptr,
         false,
         [may_round](const Key& key, const Features&) { return make_plan(key, may_round); }});
  }
}

}  // namespace dnnact::attention
