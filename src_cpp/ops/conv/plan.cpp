#include "ops/conv/plan.h"

#include "ops/elementwise/copy.h"
#include "ops/matrix.h"

namespace dnnact::conv {

ConvPlan::ConvPlan(const Key& source, Problem&& problem)
    : Plan(source, problem.request), problem_(std::move(problem)) {
  results = {problem_.result};
  multiplications = problem_.whole.multiply_adds();
  if (problem_.activation != nullptr) results.push_back(problem_.kept);
  for (const InputSpec& input : request.inputs)
    gradients.push_back(dense_layout(input.dtype, input.shape, input.order));
}

void ConvPlan::run(const Arguments& arguments) const {
  const auto& outputs = arguments.outputs;
  if (problem_.whole.batch == 0) {
    for (const View* output : outputs) {
      if (output != nullptr && !arguments.accumulate) elementwise::fill_with_zeros(*output);
    }
  } else if (arguments.pass == Pass::kForward) {
    run_forward(arguments, problem_.activation, outputs.size() > 1 ? outputs[1] : nullptr,
                *outputs[0]);
  } else if (problem_.activation == nullptr || !arguments.kept.empty()) {
    backward(arguments);
  } else {
    const Layout& layout = problem_.kept;
    const pool::Buffer memory(element_count(layout.shape) * size_of(layout.dtype));
    const View z{layout, memory.data()};
    run_forward(arguments, nullptr, nullptr, z);
    Arguments completed = arguments;
    completed.kept = {&z};
    backward(completed);
  }
}

void ConvPlan::run_forward(const Arguments& arguments, const elementwise::FormulaInfo* activation,
                           const View* kept, const View& out) const {
  const auto& inputs = arguments.inputs;
  const auto optional = [this](const View* view) {
    return view != nullptr ? std::optional(images(*view)) : std::nullopt;
  };
  forward(images(*inputs[kX]), *inputs[kWeight],
          {inputs[kBias], optional(inputs[kResidual]), activation, problem_.reals, optional(kept),
           images(out)});
}

}  // namespace dnnact::conv
