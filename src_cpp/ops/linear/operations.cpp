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
  const bool suits_tiles = problem.result.dtype == DType::kBFloat16 && onednn_has_tiles();
  const char* gain = request.inputs[kWeight].is_packed ? "the weight is packed"
                     : suits_tiles ? "oneDNN runs bfloat16 on this CPU's AMX tiles"
                                   : nullptr;
  auto plan =
      (gain != nullptr && lack == nullptr ? onednn_plan : simd_plan)(key, std::move(problem));
  plan->reason = gain == nullptr   ? "uses the weight without copying it"
                 : lack != nullptr ? lack
                                   : gain;
  return plan;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  add_fusions(operations, "linear", {}, route);
}

}  // namespace dnnact::linear
