#include "ops/elementwise/plan.h"

#include "ops/elementwise/cpu/loop.h"
#include "runtime/isa.h"

namespace dnnact::elementwise {
namespace {

class SimdPlan : public ElementwisePlan {
 public:
  using ElementwisePlan::ElementwisePlan;
  std::string implementation() const override { return std::string("simd:") + isa_name(); }

 private:
  void execute(const Job& job, cuda::Stream* /*stream*/) const override { run_loop(job); }
};

}  // namespace

std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem) {
  const char* reason =
      problem.request.backend == Backend::kAuto ? why_not_onednn(problem) : nullptr;
  auto plan = std::make_unique<SimdPlan>(key, std::move(problem));
  if (reason != nullptr) plan->reason = reason;
  return plan;
}

}  // namespace dnnact::elementwise
