#include "ops/attention/operations.h"

#include "ops/attention/plan.h"

namespace dnnact::attention {

void add_operations(std::vector<Operation>& operations) {
  operations.push_back(
      {"attention",
       {{"query", true}, {"key", true}, {"value", true}, {"mask", true, Operation::Input::kMask}},
       {{"causal", ParameterKind::kFlag}, {"scale", ParameterKind::kOptionalReal}},
       nullptr,
       false,
       [](const Key& key, const Features&) { return make_plan(key); }});
}

}  // namespace dnnact::attention
