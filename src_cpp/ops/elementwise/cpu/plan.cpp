#include "ops/elementwise/cpu/plan.h"

#include "ops/elementwise/cpu/loop.h"
#include "runtime/float_mode.h"
#include "runtime/isa.h"

namespace dnnact::elementwise {
namespace {

// `dense` has the view's shape, and any dtype.
bool is_laid_out_like(const View& view, const Layout& dense) {
  for (int i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] > 1 &&
        view.strides[i] * size_of(dense.dtype) != dense.strides[i] * size_of(view.dtype))
      return false;
  }
  return true;
}

}  // namespace

CpuPlan::CpuPlan(const Key& source, Problem&& problem)
    : ElementwisePlan(source, std::move(problem)),
      flushes_(flushes(formula_, reals_)),
      in_step_(count_ > 0 && formula_.pairing != Pairing::kRandom &&
               element_count(results[0].shape) == count_) {
  const InputSpec& first = request.inputs[0];
  for (const InputSpec& input : request.inputs) {
    in_step_ = in_step_ && element_count(input.shape) == count_ && input.order == first.order &&
               (input.order.empty() || input.shape == placement_.domain);
  }
}

void CpuPlan::run(const Arguments& arguments) const {
  if (!in_step_ || is_long(arguments.pass) || !run_as_one_tile(arguments))
    ElementwisePlan::run(arguments);
}

// Making a job and choosing its schedule would cost more than a small call on dense arrays does.
bool CpuPlan::run_as_one_tile(const Arguments& arguments) const {
  Tile tile = blank_tile(compute_, reals_);
  tile.count = count_;
  const auto bind = [&](int slot, const View* view, const Layout& dense) {
    if (view == nullptr) return true;
    const bool adds = slot >= kOutX && arguments.accumulate;
    tile.ports[slot] = dense_port(view->data, view->dtype, adds ? Store::kAdd : Store::kPlain);
    return !view->byte_swapped && kernels_take(compute_, view->dtype) &&
           (!adds || view->dtype == compute_) && is_laid_out_like(*view, dense);
  };
  if (!bind(kIncoming, arguments.incoming, results[0])) return false;
  for (int i = 0; i < arguments.inputs.size(); ++i) {
    if (is_read(arguments, i) && !bind(kInX + i, arguments.inputs[i], gradients[i])) return false;
  }
  const std::vector<Layout>& outputs = arguments.pass == Pass::kForward ? results : gradients;
  for (int i = 0; i < arguments.outputs.size(); ++i) {
    if (!bind(kOutX + i, arguments.outputs[i], outputs[i])) return false;
  }
  const FloatMode mode(flushes_);
  FlatKernel(formula_, arguments.pass, compute_, engine(arguments.pass))(tile);
  return true;
}

void CpuPlan::execute(const Job& job, cuda::Stream* /*stream*/) const {
  run_loop(job, engine(job.pass));
}

std::string CpuPlan::implementation() const { return std::string("simd:") + isa_name(); }

std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem) {
  const char* reason =
      problem.request.backend == Backend::kAuto ? why_not_onednn(problem) : nullptr;
  auto plan = std::make_unique<CpuPlan>(key, std::move(problem));
  if (reason != nullptr) plan->reason = reason;
  return plan;
}

}  // namespace dnnact::elementwise
