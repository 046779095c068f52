#include "ops/conv/operations.h"

#include "base/errors.h"
#include "onednn/library.h"
#include "ops/conv/cpu/direct.h"
#include "ops/conv/plan.h"

namespace dnnact::conv {
namespace {

std::unique_ptr<Plan> route(const Key& key, Fusion&& fusion) {
  Problem problem(std::move(fusion));
  if (problem.compute == DType::kFloat64)
    refuse(Fault::kUnsupported, "there is no float64 convolution; convert the arrays to float32");
  if (problem.request.backend == Backend::kSimd) return simd_plan(key, std::move(problem));
  if (problem.request.backend == Backend::kOneDnn) return onednn_plan(key, std::move(problem));
  const auto chosen = [&](auto make, const char* reason) {
    std::unique_ptr<Plan> plan = make(key, std::move(problem));
    plan->reason = reason;
    return plan;
  };
  if (onednn::version().empty()) return chosen(simd_plan, onednn::kAbsent);
  if (is_faster_directly(problem))
    return chosen(simd_plan, "a thin layer with a packed weight; backward runs on oneDNN");
  return chosen(onednn_plan, "oneDNN has the general convolutions");
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  const size_t first = operations.size();
  add_fusions(operations, "conv",
              {{"stride", ParameterKind::kSizes},
               {"padding", ParameterKind::kPadding},
               {"dilation", ParameterKind::kSizes},
               {"groups", ParameterKind::kInteger}},
              route);
  for (size_t i = first; i < operations.size(); ++i) operations[i].is_convolution = true;
}

}  // namespace dnnact::conv
