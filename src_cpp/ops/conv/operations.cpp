#include "ops/conv/operations.h"

#include "base/errors.h"
#include "onednn/library.h"
#include "ops/conv/cpu/direct.h"
#include "ops/conv/plan.h"

namespace dnnact::conv {
namespace {

std::unique_ptr<Plan> route(const Key& key, Fusion&& fusion) {
  Problem problem(std::move(fusion));
  const Request& request = problem.request;
  const bool wants_simd = request.backend == Backend::kSimd;
  if (wants_simd && !can_run_directly(problem)) {
    refuse(Fault::kUnsupported,
           "backend 'simd' has no convolution of this kind; use 'auto' or 'onednn'");
  }
  if (problem.compute == DType::kFloat64)
    refuse(Fault::kUnsupported, onednn::kNoFloat64, "; convert the arrays to float32");
  const bool is_chosen = request.backend == Backend::kAuto;
  const bool is_direct = wants_simd || (is_chosen && can_run_directly(problem));
  std::unique_ptr<Plan> plan = (is_direct ? direct_plan : onednn_plan)(key, std::move(problem));
  if (is_chosen) {
    plan->reason = is_direct ? "a thin layer with a packed weight; backward runs on oneDNN"
                             : "oneDNN has the general convolutions";
  }
  return plan;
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
