#include "ops/conv/operations.h"

#include "base/errors.h"
#include "onednn/library.h"
#include "ops/conv/problem.h"

namespace dnnact::conv {
namespace {

std::unique_ptr<Plan> route(const Key& key, Fusion&& fusion) {
  Problem problem(std::move(fusion));
  const Request& request = problem.request;
  if (request.backend == Backend::kSimd)
    refuse(Fault::kUnsupported, "backend 'simd' has no convolution; use 'auto' or 'onednn'");
  if (problem.compute == DType::kFloat64)
    refuse(Fault::kUnsupported, onednn::kNoFloat64, "; convert the arrays to float32");
  const bool is_chosen = request.backend == Backend::kAuto;
  std::unique_ptr<Plan> plan = onednn_plan(key, std::move(problem));
  if (is_chosen) plan->reason = "only oneDNN has convolutions";
  return plan;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  add_fusions(operations, "conv",
              {{"stride", ParameterKind::kSizes},
               {"padding", ParameterKind::kPadding},
               {"dilation", ParameterKind::kSizes},
               {"groups", ParameterKind::kInteger}},
              route);
}

}  // namespace dnnact::conv
