#include "ops/rowwise/operations.h"

#include "base/errors.h"
#include "ops/rowwise/plan.h"

namespace dnnact::rowwise {
namespace {

std::unique_ptr<Plan> route(const Key& key, Kind kind) {
  Problem problem(key.unpack(), kind);
  if (problem.request.backend == Backend::kOneDnn) return onednn_plan(key, std::move(problem));
  auto plan = std::make_unique<RowPlan>(key, std::move(problem));
  if (plan->request.backend == Backend::kAuto)
    plan->reason = "more accurate than oneDNN on extreme rows";
  return plan;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  const auto add = [&](const char* name, Kind kind, std::vector<Operation::Input> inputs) {
    const Parameter parameter =
        is_norm(kind) ? Parameter{"eps"} : Parameter{"axis", ParameterKind::kAxis};
    operations.push_back({name,
                          std::move(inputs),
                          {parameter},
                          "dy",
                          !is_norm(kind),
                          [kind](const Key& key, const Features&) { return route(key, kind); }});
  };
  const Operation::Input x{"x", true, Operation::Input::kArray, 0b11};
  const Operation::Input weight{"weight", true, Operation::Input::kOptional, 0b01};
  const Operation::Input bias{"bias", false, Operation::Input::kOptional, 0};
  add("softmax", Kind::kSoftmax, {x});
  add("log_softmax", Kind::kLogSoftmax, {x});
  add("layer_norm", Kind::kLayerNorm, {x, weight, bias});
  add("rms_norm", Kind::kRmsNorm, {x, weight});
}

}  // namespace dnnact::rowwise
