#include "program/planner.h"

#include <utility>

#include "ops/product/fusion.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr const char* kOtherKind = "an argument is of another type than a program takes";

bool lies_like(const View& view, const Dims& strides) {
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis] * size_of(view.dtype))
      return false;
  }
  return true;
}

}  // namespace

int wrapped(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "an axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<Tensor*> Planner::plan() {
  values_.reserve(program_.value_count());
  for (const Instruction& instruction : program_.instructions()) {
    current_ = &instruction;
    const size_t before = values_.size();
    instruction.plan(*this);
    require(values_.size() == before + instruction.results, "the number of results is wrong");
  }
  std::vector<Tensor*> outputs;
  outputs.reserve(program_.outputs().size());
  for (const int value : program_.outputs()) outputs.push_back(&returned(*values_[value]));
  return outputs;
}

Tensor& Planner::returned(const Operand& value) {
  require(value.kind == Operand::kTensor && value.tensor->dtype() != DType::kBool, kOtherKind);
  Tensor& tensor = computed(*value.tensor, true);
  const Dims strides = strides::preserved(tensor.in_torch());
  const Storage& storage = *tensor.storage;
  const bool is_whole = storage.bytes == element_count(tensor.shape()) * size_of(tensor.dtype());
  const bool is_ready = is_whole && storage.bytes > 0 && !storage.is_returned &&
                        tensor.offset == 0 && lies_like(tensor.view, strides);
  const Layout layout = layout_of(tensor.dtype(), tensor.shape(), strides);
  Tensor& result = is_ready ? schedule_.alias(tensor) : schedule_.allocate(layout);
  if (!is_ready) schedule_.copy(tensor, result);
  result.view.strides = layout.strides;
  result.storage->is_returned = true;
  return result;
}

const Operand& Planner::operand(int i) const {
  require(i < count(), "an operand is missing");
  return *values_[current_->inputs[i]];
}

bool Planner::flag(int i) const {
  require(operand(i).kind == Operand::kFlag, kOtherKind);
  return operand(i).real != 0;
}

int64_t Planner::integer(int i) const {
  require(operand(i).kind == Operand::kInteger, kOtherKind);
  return operand(i).integers[0];
}

double Planner::real(int i) const {
  require(operand(i).kind == Operand::kReal || operand(i).kind == Operand::kInteger, kOtherKind);
  return operand(i).real;
}

const Dims& Planner::integers(int i) const {
  require(operand(i).kind == Operand::kInteger || operand(i).kind == Operand::kIntegers,
          kOtherKind);
  return operand(i).integers;
}

Dims Planner::rest(int first) const {
  require(first < count() && count() - first <= kMaxRank, kOtherKind);
  if (first + 1 == count()) return integers(first);
  Dims all;
  for (int i = first; i < count(); ++i) all.push_back(integer(i));
  return all;
}

DType Planner::dtype(int i) const {
  return operand(i).kind == Operand::kDType ? operand(i).dtype : lazy_tensor(i).dtype();
}

Tensor& Planner::lazy_tensor(int i) const {
  const Operand& value = operand(i);
  require(value.kind == Operand::kTensor && value.tensor->dtype() != DType::kBool, kOtherKind);
  const Dims& shape = value.tensor->shape();
  require(std::find(shape.begin(), shape.end(), 0) == shape.end(), "a tensor is empty");
  return *value.tensor;
}

void Planner::give(Tensor& tensor, const Dims& strides) {
  // Another value may be this very tensor, with other strides.
  const bool is_taken = !tensor.strides.empty() && tensor.strides != strides;
  Operand& operand = add_operand();
  operand.kind = Operand::kTensor;
  operand.tensor = is_taken ? &schedule_.alias(computed(tensor)) : &tensor;
  operand.tensor->strides = strides;
  if (current_->use != Instruction::kOnce && current_->use != Instruction::kAsGate)
    computed(*operand.tensor, current_->use == Instruction::kReturned);
  give(operand);
}

Key Planner::key_for(const Operation& op) const {
  Key key(op);
  key.set_backend(backend_);
  return key;
}

Tensor& Planner::defer(const Deferred& call, DType dtype, const Dims& shape) {
  Tensor& tensor = schedule_.add_tensor();
  tensor.view.dtype = dtype;
  tensor.view.shape = shape;
  tensor.deferred = &deferred_.add(call);
  return tensor;
}

Tensor& Planner::computed(Tensor& tensor, bool is_returned, Tensor* place) {
  if (tensor.deferred == nullptr) return tensor;
  Deferred& call = *tensor.deferred;
  const Instruction* reader = std::exchange(current_, call.source);
  // The kernels are channels-last.
  const bool channels_last = call.kind == Deferred::kConv &&
                             (!is_returned || strides::is_channels_last(tensor.in_torch()));
  if (channels_last) {
    Tensor*& x = call.inputs[product::kX];
    if (x->view.strides[1] != size_of(x->dtype()))
      x = &laid_out(*x, strides::dense(x->shape(), true));
  }
  if (call.kind != Deferred::kActivation && call.inputs[product::kResidual] != nullptr)
    call.inputs[product::kResidual] = &reshaped(*call.inputs[product::kResidual], call.shape);
  Key key = key_for(*call.op);
  require(call.op->parameters.size() == static_cast<size_t>(call.parameters.size()), kOtherKind);
  for (const Value& parameter : call.parameters) key.add_parameter(parameter);
  Tensor& own = schedule_.call(key, call.inputs,
                               channels_last ? std::optional(tensor.dtype()) : std::nullopt, place);
  require(own.shape() == call.shape, "the result has another shape than PyTorch's");
  const Tensor& result = converted(reshaped(own, tensor.shape()), tensor.dtype());
  tensor.view = result.view;
  tensor.storage = result.storage;
  tensor.offset = result.offset;
  tensor.deferred = nullptr;
  current_ = reader;
  return tensor;
}

Tensor& Planner::number(double value) {
  Operand& holder = add_operand();
  holder.real = value;
  Tensor& tensor = schedule_.add_tensor();
  tensor.view.dtype = DType::kFloat64;
  tensor.view.is_number = true;
  tensor.view.data = reinterpret_cast<char*>(&holder.real);
  schedule_.borrow(tensor);
  return tensor;
}

Tensor& Planner::converted(Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Dims order;
  find_memory_order(x.view, order);
  Tensor& copy = schedule_.allocate(dense_layout(dtype, x.shape(), order));
  schedule_.copy(x, copy);
  return copy;
}

Tensor& Planner::reshaped(Tensor& x, const Dims& shape) {
  if (x.shape() == shape) return x;
  const std::optional<Dims> own =
      strides::viewed({x.shape(), x.view.strides}, shape, size_of(x.dtype()));
  Tensor& result = schedule_.alias(own ? x : laid_out(x, strides::dense(x.shape())));
  result.view.strides = own ? *own : dense_layout(x.dtype(), shape, {}).strides;
  result.view.shape = shape;
  result.strides.clear();
  return result;
}

Tensor& Planner::laid_out(Tensor& x, const Dims& strides) {
  if (lies_like(x.view, strides)) return x;
  Tensor& copy = schedule_.allocate(layout_of(x.dtype(), x.shape(), strides));
  schedule_.copy(x, copy);
  return copy;
}

void argument(Planner& planner) {
  const Operand& position = planner.instruction().constant;
  require(position.kind == Operand::kInteger, kOtherKind);
  Operand& operand = planner.add_operand();
  Tensor& tensor = planner.schedule().add_tensor();
  planner.arguments().read(position.integers[0], operand, tensor);
  if (operand.kind == Operand::kTensor) {
    planner.schedule().borrow(tensor);
    operand.tensor = &tensor;
  }
  planner.give(operand);
}

void constant(Planner& planner) { planner.give(planner.instruction().constant); }

}  // namespace dnnact::program
