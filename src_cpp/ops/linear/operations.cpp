#include "ops/linear/operations.h"

#include "base/errors.h"
#include "ops/linear/plan.h"

namespace dnnact::linear {
namespace {

struct Choice {
  bool is_onednn;
  const char* reason;
};

Choice choose(const Problem& problem) {
  // With fewer, the weight's way from memory takes longer than its products.
  constexpr int64_t kFewestRowsForAmx = 32;
  // oneDNN would reorder a plain weight in every call, which costs more than even AMX gains.
  if (problem.packing() == Packing::kNone) return {false, "uses the weight without copying it"};
  // oneDNN leaves the shortest depths to other kernels than AMX's.
  const bool suits_amx =
      problem.features.amx && problem.rows >= kFewestRowsForAmx && problem.depth > 64;
  if (problem.packing() == Packing::kInt8 && !suits_amx) return {false, "the weight is int8"};
  if (problem.packing() == Packing::kBFloat16 && !problem.features.bfloat16)
    return {false, "oneDNN would need the weight in float32"};
  const char* lack = why_not_onednn(problem);
  return {lack == nullptr, lack != nullptr ? lack : "the weight is packed"};
}

std::unique_ptr<Plan> route(const Key& key, Fusion&& fusion) {
  Problem problem(std::move(fusion));
  if (problem.request.backend == Backend::kSimd) return simd_plan(key, std::move(problem));
  if (problem.request.backend == Backend::kOneDnn) {
    if (const char* lack = why_not_onednn(problem)) refuse(Fault::kUnsupported, lack);
    return onednn_plan(key, std::move(problem));
  }
  const Choice choice = choose(problem);
  auto plan = (choice.is_onednn ? onednn_plan : simd_plan)(key, std::move(problem));
  plan->reason = choice.reason;
  return plan;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  add_fusions(operations, "linear", {}, route);
}

}  // namespace dnnact::linear
