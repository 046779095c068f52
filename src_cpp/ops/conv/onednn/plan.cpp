#include <optional>

#include "ops/conv/onednn/passes.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"

namespace dnnact::conv {
namespace {

class ConvPlan : public Plan {
 public:
  ConvPlan(const Key& source, Problem&& problem)
      : Plan(source, problem.request), problem_(std::move(problem)), tiling_(problem_.whole) {
    backend = Backend::kOneDnn;
    results = {problem_.result};
    if (problem_.activation != nullptr) results.push_back(problem_.kept);
    for (const InputSpec& input : request.inputs)
      gradients.push_back(dense_layout(input.dtype, input.shape, input.order));
    if (problem_.whole.batch == 0) return;
    convolution_ = Convolution::find(
        tiling_.piece(),
        onednn::operand_dtype(promote(request.inputs[kX].dtype, request.inputs[kWeight].dtype)));
    code = {convolution_};
  }

  bool is_compiled(Pass pass) const override {
    return !convolution_ || convolution_->is_compiled(pass);
  }
  void compile(Pass pass) const override { convolution_->compile(pass); }
  bool is_long(Pass /*pass*/) const override { return true; }
  bool may_overwrite(Pass /*pass*/, int /*output*/, int /*input*/) const override { return false; }
  std::string implementation() const override {
    return convolution_ ? convolution_->implementation() : "none (an empty batch)";
  }
  Extent extent(int /*result*/, int axis) const override { return problem_.extent(axis); }

  void run(const Arguments& arguments) const override {
    const auto& outputs = arguments.outputs;
    if (!convolution_) {
      for (const View* output : outputs) {
        if (output != nullptr && !arguments.accumulate) elementwise::fill_with_zeros(*output);
      }
    } else if (arguments.pass == Pass::kForward) {
      const std::optional<View> kept = images(outputs.size() > 1 ? outputs[1] : nullptr);
      run_forward(arguments, problem_.activation, kept ? &*kept : nullptr, images(*outputs[0]));
    } else {
      run_backward(arguments);
    }
  }

 private:
  View images(const View& view) const {
    return with_channels_last(view, problem_.whole.axes.size());
  }
  std::optional<View> images(const View* view) const {
    return view != nullptr ? std::optional(images(*view)) : std::nullopt;
  }

  void run_forward(const Arguments& arguments, const elementwise::FormulaInfo* activation,
                   const View* kept, const View& out) const {
    const auto& inputs = arguments.inputs;
    const std::optional<View> residual = images(inputs[kResidual]);
    forward(
        tiling_, *convolution_, tiling_.sampled(images(*inputs[kX])), *inputs[kWeight],
        {inputs[kBias], residual ? &*residual : nullptr, activation, problem_.reals, kept, out});
  }

  void run_backward(const Arguments& arguments) const {
    const auto& inputs = arguments.inputs;
    const auto& outputs = arguments.outputs;
    const bool adds = arguments.accumulate;
    const DType compute = problem_.compute;
    const View dy = images(*arguments.incoming);
    std::unique_ptr<Temporary> dz_copy;
    if (problem_.activation != nullptr) {
      dz_copy = std::make_unique<Temporary>(compute, dy.shape);
      const View& z = dz_copy->view();
      if (arguments.kept.empty()) run_forward(arguments, nullptr, nullptr, z);
      elementwise::apply_backward(*problem_.activation, problem_.reals, dy,
                                  arguments.kept.empty() ? z : images(*arguments.kept[0]), z);
    }
    const View& dz = dz_copy ? dz_copy->view() : dense_array(dy, compute, dz_copy);
    if (const View* dbias = outputs[kBias]) elementwise::sum_into(dz, *dbias, compute, adds);
    if (const View* dresidual = outputs[kResidual])
      elementwise::sum_into(dz, images(*dresidual), compute, adds);
    if (const View* dx = outputs[kX]) {
      if (tiling_.skips_inputs() && !adds) elementwise::fill_with_zeros(*dx);
      backward_data(tiling_, *convolution_, dz, *inputs[kWeight], tiling_.sampled(images(*dx)),
                    adds);
    }
    if (const View* dweight = outputs[kWeight])
      backward_weights(tiling_, *convolution_, dz, tiling_.sampled(images(*inputs[kX])), *dweight,
                       adds);
  }

  const Problem problem_;
  const Tiling tiling_;
  std::shared_ptr<const Convolution> convolution_;  // null for an empty batch
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  return std::make_unique<ConvPlan>(key, std::move(problem));
}

}  // namespace dnnact::conv
