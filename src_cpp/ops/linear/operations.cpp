#include "ops/linear/operations.h"

#include "base/errors.h"
#include "ops/linear/plan.h"

namespace dnnact::linear {
namespace {

std::unique_ptr<Plan> route(const Key& key, Fusion&& fusion) {
  Problem problem(std::move(fusion));
  const Request& request = problem.request;
  if (request.backend == Backend::kSimd) return simd_plan(key, std::move(problem));
  const char* lack = why_not_onednn(problem);
  if (request.backend == Backend::kOneDnn) {
    if (lack != nullptr) refuse(Fault::kUnsupported, lack);
    return onednn_plan(key, std::move(problem));
  }
  // oneDNN would reorder a plain weight in every call, which costs more than even AMX gains.
  const bool is_packed = request.inputs[kWeight].is_packed();
  auto plan = (is_packed && lack == nullptr ? onednn_plan : simd_plan)(key, std::move(problem));
  plan->reason = !is_packed        ? "uses the weight without copying it"
                 : lack != nullptr ? lack
                                   : "the weight is packed";
  return plan;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  add_fusions(operations, "linear", {}, route);
}

}  // namespace dnnact::linear
