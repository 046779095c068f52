// Elementwise operations, the operations on rows, and attention.
#include <cfloat>

#include "ops/product/fusion.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr const char* kUnusual = "the tensors have unusual strides";
constexpr const char* kMixed = "the dtypes differ";

Dims broadcast(const Dims& a, const Dims& b) {
  Dims shape = a.size() < b.size() ? b : a;
  const Dims& shorter = a.size() < b.size() ? a : b;
  for (int i = 0, axis = shape.size() - shorter.size(); i < shorter.size(); ++i, ++axis) {
    if (shape[axis] == 1) shape[axis] = shorter[i];
    require(shorter[i] == 1 || shorter[i] == shape[axis], "the shapes do not broadcast");
  }
  element_count(shape);
  return shape;
}

// In PyTorch a number, and then a tensor without axes, yields to the other's dtype.
DType common_dtype(const Tensor& a, const Tensor& b) {
  const auto weight = [](const Tensor& x) { return x.view.is_number ? 0 : x.rank() == 0 ? 1 : 2; };
  if (weight(a) == weight(b)) return promote(a.dtype(), b.dtype());
  return weight(a) > weight(b) ? a.dtype() : b.dtype();
}

// PyTorch converts an operand before it looks at the strides.
Dims strides_as(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x.strides : strides::preserved(x.in_torch());
}

// The product, if it can add this to its sums.
std::optional<Deferred> with_addend(Planner& planner, const Tensor& y, Tensor& addend) {
  if (y.deferred == nullptr || y.deferred->has_activation || &y == &addend) return std::nullopt;
  Deferred call = *y.deferred;
  const bool is_bias = call.kind == Deferred::kLinear && call.inputs[product::kBias] == nullptr &&
                       y.rank() > 0 && addend.shape() == Dims{y.shape().back()};
  const int place = is_bias ? product::kBias : product::kResidual;
  const bool fits = is_bias || (addend.shape() == y.shape() && call.inputs[place] == nullptr);
  // A wider addend would give the sums a dtype that the kernels may lack.
  if (!fits || compute_type(addend.dtype()) != compute_type(y.dtype())) return std::nullopt;
  call.inputs[place] = &planner.computed(addend);
  return call;
}

Tensor* fused(Planner& planner, Tensor& first, Tensor& other, DType dtype) {
  if (first.deferred == nullptr || other.view.is_number) return nullptr;
  const std::string& name = planner.instruction().name;
  if (const auto call = name == "add" ? with_addend(planner, first, other) : std::nullopt)
    return &planner.defer(*call, dtype, first.shape());
  Deferred gate = *first.deferred;
  if (name != "mul" || gate.kind != Deferred::kActivation || first.shape() != other.shape() ||
      &first == &other)
    return nullptr;
  gate.op = gate.source->gated;
  gate.inputs.push_back(&planner.computed(other));
  return &planner.computed(planner.defer(gate, dtype, first.shape()));
}

Tensor& call_on_pair(Planner& planner, Tensor& a, Tensor& b) {
  Key key(*planner.instruction().op);
  key.add_parameter({});
  return planner.schedule().call(key, {&planner.computed(a), &planner.computed(b)});
}

Dims activated_strides(const Tensor& x, Striding striding) {
  if (striding == Striding::kInPlace) return x.strides;
  if (striding == Striding::kPreserved) return strides::preserved(x.in_torch());
  const Dims strides = strides::sorted(x.shape(), {x.in_torch()});
  if (striding == Striding::kWrittenOut) {
    const Dims none;
    require(strides == strides::sorted(x.shape(), {x.in_torch(), {none, none}}) &&
                strides == strides::sorted(x.shape(), {{x.shape(), strides}, {none, none}}),
            kUnusual);
  }
  return strides;
}

Value parameter_value(const Planner& planner, int i, const Parameter& parameter) {
  if (parameter.is_real()) return {word_of(planner.real(i))};
  require(parameter.kind == ParameterKind::kChoice && (planner.integer(i) | 1) == 1, parameter.name,
          " is out of range");
  return {planner.integer(i)};
}

// A key for an operation that has one parameter.
Key key_with(const Planner& planner, const Value& value) {
  Key key = planner.key_for(*planner.instruction().op);
  key.add_parameter(value);
  return key;
}

// Whether PyTorch would take its own fused kernel, whose result follows the query.
bool is_fused_in_torch(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor* mask) {
  return query.rank() == 4 && query.shape().back() == value.shape().back() &&
         query.strides.back() == 1 && key.strides.back() == 1 && value.strides.back() == 1 &&
         (mask == nullptr || mask->rank() == 2 || mask->rank() == 4);
}

}  // namespace

void arithmetic(Planner& planner) {
  const auto read = [&planner](int i) -> Tensor& {
    const bool is_tensor = planner.operand(i).kind == Operand::kTensor;
    return is_tensor ? planner.lazy_tensor(i) : planner.number(planner.real(i));
  };
  Tensor& a = read(0);
  Tensor& b = read(1);
  const bool is_in_place = planner.instruction().striding == Striding::kInPlace;
  require(!a.view.is_number || !(b.view.is_number || is_in_place), "neither operand is a tensor");
  const Dims shape = broadcast(a.shape(), b.shape());
  require(!is_in_place || shape == a.shape(), "the shapes do not broadcast");
  const DType dtype = is_in_place ? a.dtype() : common_dtype(a, b);
  const Dims strides = is_in_place ? a.strides
                                   : strides::sorted(shape, {{a.shape(), strides_as(a, dtype)},
                                                             {b.shape(), strides_as(b, dtype)}});
  Tensor* result = fused(planner, a, b, dtype);
  if (result == nullptr) result = fused(planner, b, a, dtype);
  if (result == nullptr) result = &planner.converted(call_on_pair(planner, a, b), dtype);
  planner.give(*result, strides);
}

void negate(Planner& planner) {
  Tensor& x = planner.tensor(0);
  planner.give(call_on_pair(planner, x, planner.number(-1)),
               strides::sorted(x.shape(), {x.in_torch()}));
}

void rotary(Planner& planner) {
  Tensor& x = planner.tensor(0);
  Tensor& cos = planner.tensor(1);
  Tensor& sin = planner.tensor(2);
  const Dims& shape = x.shape();
  require(!shape.empty() && shape.back() / 2 == planner.integer(3) && cos.dtype() == sin.dtype(),
          "the rotary embedding is unusual");
  // `cat` might otherwise take the halves for channels-last images.
  require(x.strides.back() == 1 && shape.back() > 2, kUnusual);
  const DType dtype = promote(x.dtype(), cos.dtype());
  Key key(*planner.instruction().op);
  Tensor& y =
      planner.schedule().call(key, {&planner.converted(x, dtype), &planner.converted(cos, dtype),
                                    &planner.converted(sin, dtype)});
  const Dims first = strides::sorted(
      shape, {{shape, strides_as(x, dtype)}, {cos.shape(), strides_as(cos, dtype)}});
  const Dims second = strides::sorted(
      shape, {{shape, strides::dense(shape)}, {sin.shape(), strides_as(sin, dtype)}});
  planner.give(y, strides::sorted(shape, {{shape, first}, {shape, second}}));
}

void activation(Planner& planner) {
  const Instruction& own = planner.instruction();
  Tensor& x = planner.lazy_tensor(0);
  Deferred call{Deferred::kActivation, &own, own.op, {&x}, {}, x.shape(), true};
  for (const Parameter& parameter : own.op->parameters)
    call.parameters.push_back(parameter_value(planner, 1 + call.parameters.size(), parameter));

  const Deferred* product =
      x.deferred != nullptr && !x.deferred->has_activation ? x.deferred : nullptr;
  const bool is_conv = product != nullptr && product->kind == Deferred::kConv;
  // A gate is one pass either way, and its two products may be one call.
  if (product != nullptr && (is_conv || own.use != Instruction::kAsGate)) {
    for (const Value& option : product->parameters) call.parameters.push_back(option);
    call = {product->kind,
            product->source,
            is_conv ? own.conv : own.linear,
            product->inputs,
            call.parameters,
            product->shape,
            true};
  } else {
    planner.computed(x);
  }
  planner.give(planner.defer(call, x.dtype(), x.shape()), activated_strides(x, own.striding));
}

void softmax(Planner& planner) {
  Tensor& x = planner.tensor(0);
  wrapped(planner.integer(1), x.rank());
  Key key = key_with(planner, {planner.integer(1)});
  planner.give(planner.schedule().call(key, {&x}), strides::dense(x.shape()));
}

void norm(Planner& planner) {
  Tensor& x = planner.tensor(0);
  const bool is_written_out = planner.instruction().striding == Striding::kWrittenOut;
  const bool is_one_kernel = !is_written_out && planner.instruction().name == "layer_norm";
  const Dims strides = strides::dense(x.shape());
  require(is_one_kernel || x.strides == strides, kUnusual);
  require(x.rank() > 0 && (is_written_out || planner.integers(1) == Dims{x.shape().back()}),
          "a program normalizes only the last axis");
  require(planner.is_none(3) || planner.dtype(3) == x.dtype(), kMixed);
  Schedule::Tensors inputs{&x};
  std::optional<DType> dtype;
  for (int i = 4; i < planner.count(); ++i) {
    inputs.push_back(planner.optional_tensor(i));
    if (inputs.back() == nullptr) continue;
    require(dtype.value_or(inputs.back()->dtype()) == inputs.back()->dtype(), kMixed);
    dtype = inputs.back()->dtype();
  }
  // Beside a half, PyTorch's layer norm takes parameters in float32.
  const bool is_half = size_of(x.dtype()) == 2;
  require(!dtype || dtype == x.dtype() || (is_one_kernel && dtype == compute_type(x.dtype())),
          kMixed);
  // The default eps of a half differs between PyTorch's versions.
  const bool has_default = planner.is_none(2) && !is_half && !is_written_out && !is_one_kernel;
  const double least = x.dtype() == DType::kFloat64 ? DBL_EPSILON : FLT_EPSILON;
  Key key = key_with(planner, {word_of(has_default ? least : planner.real(2))});
  planner.give(planner.converted(planner.schedule().call(key, inputs), x.dtype()), strides);
}

void attention(Planner& planner) {
  const auto for_autocast = [&planner](Tensor& x) -> Tensor& {
    const DType low = planner.autocast().value_or(x.dtype());
    if (low == x.dtype() || x.dtype() == DType::kFloat64 || x.dtype() == DType::kBool) return x;
    Tensor& copy = planner.converted(x, low);
    copy.strides = strides::preserved(x.in_torch());
    return copy;
  };
  Tensor& query = for_autocast(planner.tensor(0));
  Tensor& key = for_autocast(planner.tensor(1));
  Tensor& value = for_autocast(planner.tensor(2));
  const bool is_causal = planner.flag(4);
  Tensor* mask = nullptr;
  if (const Operand& given = planner.operand(3); given.kind != Operand::kNone) {
    const bool is_bool = given.kind == Operand::kTensor && given.tensor->dtype() == DType::kBool;
    mask = is_bool ? given.tensor : &for_autocast(planner.tensor(3));
    // Only some of PyTorch's kernels allow a mask with `is_causal`.
    require(!is_causal && mask->rank() > 1, "PyTorch may refuse this mask");
    require(is_bool || mask->dtype() == DType::kFloat32 || mask->dtype() == query.dtype(), kMixed);
  }
  const int heads = query.rank() - 3;
  require(
      key.rank() == query.rank() &&
          (planner.flag(6) ? heads >= 0 : heads < 0 || key.shape()[heads] == query.shape()[heads]),
      "the heads are broadcast");
  Key own = planner.key_for(*planner.instruction().op);
  own.add_parameter({is_causal ? 1 : 0});
  own.add_parameter(planner.is_none(5) ? Value{} : Value{word_of(planner.real(5))});
  Tensor& y = planner.schedule().call(own, {&query, &key, &value, mask});
  planner.give(y, is_fused_in_torch(query, key, value, mask) ? strides::preserved(query.in_torch())
                                                             : strides::dense(y.shape()));
}

}  // namespace dnnact::program
