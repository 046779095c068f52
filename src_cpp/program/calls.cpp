// The instructions that call operations, whose plans are entries of the cache.
#include "onednn/library.h"
#include "ops/catalog.h"
#include "ops/product/fusion.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

// In the ranges that the binding allows too.
Value parameter_value(const Planner& planner, const Operand& operand, const Parameter& parameter) {
  const auto integer = [&](int64_t least, int64_t most) {
    const int64_t given = planner.integer(operand);
    check(least <= given && given <= most, parameter.name, " is out of range");
    return Value{given};
  };
  const ParameterKind kind = parameter.kind;
  const bool may_be_none = kind == ParameterKind::kOptionalReal ||
                           kind == ParameterKind::kOptionalAxis || kind == ParameterKind::kPadding;
  if (may_be_none && planner.is_none(operand)) return {};
  if (parameter.is_real()) return {word_of(planner.real(operand))};
  if (parameter.is_axis()) return integer(-INT16_MAX, INT16_MAX);
  if (kind == ParameterKind::kChoice || kind == ParameterKind::kFlag) return integer(0, 1);
  if (kind == ParameterKind::kInteger) return integer(INT64_MIN, INT64_MAX);
  const Dims sizes = planner.integers(operand);
  const bool are_sizes = std::all_of(sizes.begin(), sizes.end(), [](int64_t n) { return n >= 0; });
  check(kind != ParameterKind::kSeed && are_sizes && sizes.size() <= kMaxRank &&
            (kind == ParameterKind::kShape || !sizes.empty()),
        parameter.name, " is out of range");
  return sizes;
}

Key key_of(const Planner& planner, const Operation& op) {
  Key key(op);
  key.set_backend(op.has_one_backend ? Backend::kAuto : planner.backend());
  return key;
}

// The first and the third operand.
Key key_with_parameters(const Planner& planner) {
  const Operation* op = Planner::name(planner.operand(0)).operation;
  const std::vector<Operand>& given = Planner::list(planner.operand(2));
  if (op == nullptr || given.size() != op->parameters.size())
    refuse(Fault::kValue, "an operation is unknown, or has another number of parameters");
  Key key = key_of(planner, *op);
  for (size_t i = 0; i < given.size(); ++i)
    key.add_parameter(parameter_value(planner, given[i], op->parameters[i]));
  return key;
}

// The second operand. A number yields to the dtype of the tensor beside it.
Tensors inputs_of(Planner& planner) {
  Tensors inputs;
  for (const Operand& given : Planner::list(planner.operand(1))) {
    if (planner.is_none(given)) {
      inputs.push_back(nullptr);
    } else if (planner.is_tensor(given)) {
      inputs.push_back(&planner.any_tensor(given));
    } else {
      Tensor& number = planner.number(planner.real(given));
      number.is_number = true;
      inputs.push_back(&number);
    }
  }
  return inputs;
}

Dims channels_last(int rank) {
  Dims order{0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

// The fifth operand.
DType result_dtype(const Planner& planner, const Tensor& x) {
  if (planner.is_none(planner.operand(4))) return x.dtype;
  const std::vector<Operand>& given = Planner::list(planner.operand(4));
  check(given.size() == 2, "a convolution's result has two dtypes");
  const Element element = Planner::element(given[onednn::features().bfloat16 ? 1 : 0]);
  check(is_float(element), "a convolution's result must hold floats");
  return carrier_of(element);
}

DType common_dtype(const Tensors& inputs) {
  DType dtype = inputs[0]->dtype;
  for (const Tensor* input : inputs)
    dtype = input != nullptr ? promote(dtype, input->dtype) : dtype;
  return dtype;
}

}  // namespace

void call(Planner& planner) {
  Key key = key_with_parameters(planner);
  Tensors tensors = inputs_of(planner);
  const Cache::PlanPtr plan = planner.find_plan(key, tensors);
  const Layout& result = plan->results[0];
  tensors.push_back(&planner.allocate(element_of(result.dtype), result));
  planner.add_call(plan, tensors);
  planner.give(*tensors.back());
}

// The kernels are channels-last.
void conv(Planner& planner) {
  Key key = key_with_parameters(planner);
  Tensors tensors = inputs_of(planner);
  const Tensor* x = tensors.size() > product::kWeight ? tensors[product::kX] : nullptr;
  if (!key.op().is_convolution || x == nullptr || x->packed != nullptr || x->rank() < 3)
    refuse(Fault::kValue, "a convolution needs a batch of images");
  const Dims order = channels_last(x->rank());
  if (x->shape[1] > 1 && x->strides[1] != size_of(x->element)) {
    tensors[product::kX] = &planner.allocate(x->element, x->shape, order);
    planner.copy(*x, *tensors[product::kX]);
  }
  const DType dtype = result_dtype(planner, *x);
  // Otherwise it shares its entry with the same call from Python.
  if (dtype != common_dtype(tensors)) key.set_result_dtype(dtype);
  const Cache::PlanPtr plan = planner.find_plan(key, tensors);
  const Dims& shape = plan->results[0].shape;
  const Operand& widths = planner.operand(3);
  const Padded padded(
      planner, element_of(dtype), shape, order,
      planner.is_none(widths) ? Dims(2 * shape.size(), 0) : planner.integers(widths));
  tensors.push_back(&padded.inside());
  planner.add_call(plan, tensors);
  planner.give(padded.fill_edges(planner, Padding::kConstant, 0));
}

void matmul(Planner& planner) {
  const Tensor& left = planner.tensor(planner.operand(0));
  Tensor& right = planner.alias(planner.tensor(planner.operand(1)));
  check(left.rank() >= 2 && right.rank() >= 2, "a product of matrices needs two axes");
  // As `linear`'s weight, which has a row for each column of the result.
  std::swap(right.shape[right.rank() - 2], right.shape.back());
  std::swap(right.strides[right.rank() - 2], right.strides.back());
  const auto leading = [](const Tensor& stack) {
    Dims axes;
    axes.assign(stack.shape.begin(), stack.shape.end() - 2);
    return axes;
  };
  const Dims stack = common_shape(leading(left), leading(right));
  const auto stacked = [&stack](const Dims& matrix) {
    Dims shape = stack;
    for (const int64_t size : matrix) shape.push_back(size);
    return shape;
  };
  const auto matrix_of = [&planner](const Tensor& x) -> const Tensor& {
    Tensor& matrix = planner.alias(x);
    matrix.shape.assign(x.shape.end() - 2, x.shape.end());
    matrix.strides.assign(x.strides.end() - 2, x.strides.end());
    return matrix;
  };
  static const Operation& linear = *operation_named("linear");
  Key key = key_of(planner, linear);
  const Tensors matrices{&matrix_of(left), &matrix_of(right), nullptr, nullptr};
  const Cache::PlanPtr plan = planner.find_plan(key, matrices);
  const Layout& product = plan->results[0];
  const Tensor& result = planner.allocate(element_of(product.dtype), stacked(product.shape));
  planner.add_call(
      plan,
      {&planner.broadcast(left, stacked(matrices[0]->shape)),
       &planner.broadcast(right, stacked(matrices[1]->shape)), nullptr, nullptr, &result},
      stack.size());
  planner.give(result);
}

}  // namespace dnnact::program
