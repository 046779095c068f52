#include "ops/linear/plan.h"

#include "base/errors.h"
#include "ops/elementwise/copy.h"
#include "ops/elementwise/cpu/flat.h"
#include "ops/elementwise/cpu/loop.h"
#include "ops/linear/cpu/blocking.h"

namespace dnnact::linear {
namespace {

Layout checked_result(const Fusion& fusion) {
  const std::vector<InputSpec>& inputs = fusion.request.inputs;
  const Dims& x = inputs[kX].shape;
  const Dims& weight = inputs[kWeight].shape;
  if (x.empty() || weight.size() != 2 || weight[1] != x.back()) {
    refuse(Fault::kValue, "x of shape ", x, " and weight of shape ", weight,
           " do not fit: they must be (..., K) and (N, K)");
  }
  Dims shape = x;
  shape.back() = weight[0];
  fusion.check_addends(shape);
  return dense_layout(fusion.dtype, shape, {});
}

View transposed(const View& view) {
  View other = view;
  std::swap(other.shape[0], other.shape[1]);
  std::swap(other.strides[0], other.strides[1]);
  return other;
}

// Calls `multiply` with an epilogue that writes `out`, through a temporary if it is awkward.
// `addend` may be null.
template <class Multiply>
void write_to(const View& out, const View* addend, Epilogue& epilogue, const Multiply& multiply) {
  std::unique_ptr<Temporary> temporary;
  const std::optional<Matrix> direct = as_matrix(out);
  if (direct && direct->has_plain_rows()) {
    epilogue.out = *direct;
  } else {
    temporary = std::make_unique<Temporary>(out.dtype, out.shape);
    epilogue.out = temporary->matrix();
  }
  if (addend != nullptr) {
    const std::optional<Matrix> own = as_matrix(*addend);
    const bool is_ready = own && own->has_plain_rows();
    // The result's dtype holds the addend exactly, so the place of the result will do for its copy.
    if (!is_ready) elementwise::copy(*addend, temporary ? temporary->view() : out);
    epilogue.addend = is_ready ? *own : epilogue.out;
  }
  multiply(epilogue);
  if (temporary) elementwise::copy(temporary->view(), out);
}

}  // namespace

Problem::Problem(Fusion&& fusion)
    : Fusion(std::move(fusion)),
      result(checked_result(*this)),
      columns(request.inputs[kWeight].shape[0]),
      depth(request.inputs[kWeight].shape[1]) {
  Dims leading = result.shape;
  leading.back() = 1;
  rows = element_count(leading);
}

LinearPlan::LinearPlan(const Key& source, Problem&& problem)
    : Plan(source, std::move(problem.request)),
      compute_(problem.compute),
      rows_(problem.rows),
      columns_(problem.columns),
      depth_(problem.depth),
      activation_(problem.activation),
      reals_(problem.reals),
      is_long_(useful_threads(rows_, columns_, depth_) > 1) {
  results = {problem.result};
  multiplications = static_cast<double>(rows_ * columns_) * static_cast<double>(depth_);
  if (activation_ != nullptr) results.push_back(dense_layout(compute_, problem.result.shape, {}));
  for (const InputSpec& input : request.inputs)
    gradients.push_back(dense_layout(input.dtype, input.shape, input.order));
}

bool LinearPlan::may_overwrite(Pass pass, int /*output*/, int input) const {
  return pass == Pass::kForward && input == kResidual;
}

Extent LinearPlan::extent(int /*result*/, int axis) const {
  return axis + 1 == results[0].shape.size() ? Extent::of(kWeight, 0) : Extent::of(kX, axis);
}

void LinearPlan::run(const Arguments& arguments) const {
  if (arguments.pass != Pass::kForward) return run_backward(arguments);
  const auto& outputs = arguments.outputs;
  run_forward(arguments, *outputs[0], outputs.size() > 1 ? outputs[1] : nullptr, true);
}

void LinearPlan::run_forward(const Arguments& arguments, const View& out, const View* kept,
                             bool activates) const {
  const auto& inputs = arguments.inputs;
  std::unique_ptr<Temporary> x_copy;
  std::unique_ptr<Temporary> bias_copy;
  const Matrix x = matrix_or_copy(*inputs[kX], x_copy);
  Epilogue epilogue{compute_, {}};
  if (const View* bias = inputs[kBias]) {
    const DType dtype = elementwise::kernels_take(compute_, bias->dtype) ? bias->dtype : compute_;
    epilogue.bias = dense_matrix(as_matrix(*bias).value_or(Matrix{}), dtype, bias_copy);
  }
  if (kept != nullptr) epilogue.kept = Matrix::dense(kept->data, compute_, rows_, columns_);
  epilogue.activation = activates ? activation_ : nullptr;
  epilogue.reals = reals_;
  write_to(out, inputs[kResidual], epilogue,
           [&](const Epilogue& ready) { forward(x, *inputs[kWeight], ready); });
}

void LinearPlan::run_backward(const Arguments& arguments) const {
  const auto& inputs = arguments.inputs;
  const auto& outputs = arguments.outputs;
  const bool adds = arguments.accumulate;
  std::unique_ptr<Temporary> dz_copy;
  const View* dz = arguments.incoming;
  if (activation_ != nullptr) {
    dz_copy = std::make_unique<Temporary>(compute_, results[0].shape);
    dz = &dz_copy->view();
    if (arguments.kept.empty()) run_forward(arguments, *dz, nullptr, false);
    elementwise::apply_backward(*activation_, reals_, *arguments.incoming,
                                arguments.kept.empty() ? *dz : *arguments.kept[0], *dz);
  }
  for (const int input : {kBias, kResidual}) {
    if (outputs[input] != nullptr) elementwise::sum_into(*dz, *outputs[input], compute_, adds);
  }
  if (outputs[kX] == nullptr && outputs[kWeight] == nullptr) return;

  // dz is a matrix already if it has a copy.
  const Matrix terms = matrix_or_copy(*dz, dz_copy);
  if (const View* dx = outputs[kX]) {
    Epilogue epilogue{compute_, {}};
    write_to(*dx, adds ? dx : nullptr, epilogue,
             [&](const Epilogue& ready) { backward_data(terms, *inputs[kWeight], ready); });
  }
  if (outputs[kWeight] != nullptr) {
    std::unique_ptr<Temporary> x_copy;
    const Matrix x = matrix_or_copy(*inputs[kX], x_copy);
    const bool swaps = gives_transposed_gradient();
    const View dweight = swaps ? transposed(*outputs[kWeight]) : *outputs[kWeight];
    Epilogue epilogue{compute_, {}};
    write_to(dweight, adds ? &dweight : nullptr, epilogue, [&](const Epilogue& ready) {
      backward_weights(swaps ? x : terms, swaps ? terms : x, ready);
    });
  }
}

}  // namespace dnnact::linear
