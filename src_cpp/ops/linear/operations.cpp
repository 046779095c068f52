#include "ops/linear/operations.h"

#include "base/errors.h"
#include "ops/elementwise/operations.h"
#include "ops/linear/plan.h"

namespace dnnact::linear {
namespace {

std::unique_ptr<Plan> route(const Key& key, Problem&& problem) {
  const Request& request = problem.request;
  if (request.backend == Backend::kCuda || request.device != kHost)
    refuse(Fault::kUnsupported, "it runs on the CPU only, for now");
  if (request.backend == Backend::kSimd) return simd_plan(key, std::move(problem));
  const char* lack = why_not_onednn(problem);
  if (request.backend == Backend::kOneDnn) {
    if (lack != nullptr) refuse(Fault::kUnsupported, lack);
    return onednn_plan(key, std::move(problem));
  }
  const bool suits_tiles = problem.result.dtype == DType::kBFloat16 && onednn_has_tiles();
  const char* gain = request.inputs[kWeight].is_packed ? "the weight is packed"
                     : suits_tiles ? "oneDNN runs bfloat16 on this CPU's AMX tiles"
                                   : nullptr;
  auto plan =
      (gain != nullptr && lack == nullptr ? onednn_plan : simd_plan)(key, std::move(problem));
  plan->reason = gain == nullptr   ? "a plain weight is read where it lies"
                 : lack != nullptr ? lack
                                   : gain;
  return plan;
}

Operation define(const elementwise::Variants& activation) {
  Operation op;
  op.name = "linear";
  op.inputs = {{"x", true},
               {"weight", true, Operation::Input::kPackable},
               {"bias", false, Operation::Input::kOptional},
               {"residual", false, Operation::Input::kOptional}};
  op.incoming = "dy";
  if (!activation.empty()) {
    const elementwise::FormulaInfo& formula = *activation.front();
    op.name += formula.name.substr(formula.name.find(':'));
    for (const Parameter& parameter : formula.parameters) {
      if (!parameter.is_axis()) op.parameters.push_back(parameter);
    }
    // Unless forward has kept the activation's argument, backward computes it again.
    op.kept = 1;
    op.inputs[kBias].read_by_backward = op.inputs[kResidual].read_by_backward = true;
  }
  op.plan = [activation](const Key& key) {
    Request request = key.unpack();
    const elementwise::Choice choice = elementwise::choose(activation, request);
    return route(key, Problem(std::move(request), choice.formula, choice.reals));
  };
  return op;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  operations.push_back(define({}));
  for (const elementwise::Variants& activation : elementwise::biased_activations())
    operations.push_back(define(activation));
}

}  // namespace dnnact::linear
