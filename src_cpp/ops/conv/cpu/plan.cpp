#include "ops/conv/plan.h"

#include "base/errors.h"
#include "onednn/library.h"
#include "ops/conv/cpu/direct.h"
#include "ops/conv/cpu/patches.h"

namespace dnnact::conv {
namespace {

// It has no backward kernels. Under "auto" it lends that pass to oneDNN's plan, in the same entry.
class SimdPlan final : public ConvPlan {
 public:
  SimdPlan(const Key& source, Problem&& problem)
      : ConvPlan(source, std::move(problem)), is_direct_(can_run_directly(problem_.whole)) {
    if (request.backend == Backend::kSimd || onednn::version().empty()) return;
    for_backward_ = onednn_plan(source, Problem(problem_));
    code = for_backward_->code;
  }

  void check(Pass pass) const override {
    if (pass == Pass::kForward || for_backward_) return;
    if (onednn::version().empty())
      refuse(Fault::kUnsupported, onednn::kAbsent, ", which a convolution's backward pass needs");
    refuse(Fault::kUnsupported, "backend 'simd' has no backward pass; use 'auto' or 'onednn'");
  }
  bool is_compiled(Pass pass) const override {
    return pass == Pass::kForward || !for_backward_ || for_backward_->is_compiled(pass);
  }
  void compile(Pass pass) const override {
    if (!is_compiled(pass)) for_backward_->compile(pass);
  }
  std::string implementation() const override {
    return std::string("simd:") + isa_name() + (is_direct_ ? "" : ":patches");
  }

 private:
  void forward(const View& x, const View& weight, const Ending& ending) const override {
    (is_direct_ ? forward_directly : forward_by_patches)(problem_.whole, x, weight, ending);
  }
  void backward(const Arguments& arguments) const override { for_backward_->run(arguments); }

  const bool is_direct_;
  std::unique_ptr<Plan> for_backward_;
};

}  // namespace

std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem) {
  return std::make_unique<SimdPlan>(key, std::move(problem));
}

}  // namespace dnnact::conv
