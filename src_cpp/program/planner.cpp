#include "program/planner.h"

#include "ops/product/packed_weight.h"
#include "program/offsets.h"

namespace dnnact::program {
namespace {

constexpr const char* kOtherKind = "an instruction's operand is of the wrong kind";
// Shorter runs keep the GIL.
constexpr size_t kFewTasks = 8;
constexpr double kLittleWork = 64 << 10;
// What starting a task costs, in multiplications.
constexpr double kWorkPerTask = 1024;
// Bounds the memory that planning itself takes.
constexpr size_t kMostTensorsUsed = 4 * kMostInstructions;

double bytes_of(const Tensor& tensor) {
  return static_cast<double>(element_count(tensor.shape) * size_of(tensor.element));
}

}  // namespace

Dims common_shape(const Dims& a, const Dims& b) {
  Dims shape = a.size() < b.size() ? b : a;
  const Dims& shorter = a.size() < b.size() ? a : b;
  for (int i = 0, axis = shape.size() - shorter.size(); i < shorter.size(); ++i, ++axis) {
    if (shape[axis] == 1) shape[axis] = shorter[i];
    check(shorter[i] == 1 || shorter[i] == shape[axis], "shapes ", a, " and ", b,
          " do not broadcast");
  }
  return shape;
}

Dims order_of(const Layout& layout) {
  Dims order;
  find_memory_order(layout, order);
  return order;
}

bool lies_like(const Layout& layout, const Layout& other) {
  for (int axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

std::shared_ptr<const Executable> Planner::plan() {
  values_.reserve(given_.program.instructions().size());
  for (const Instruction& instruction : given_.program.instructions()) {
    current_ = &instruction;
    values_.emplace_back();
    instruction.plan(*this);
  }
  place_storages();
  const double bytes = static_cast<double>(made_->arena_bytes_) + output_bytes_;
  if (bytes > given_.limits.bytes)
    refuse(Fault::kMemory, "the call needs ", bytes, " bytes, and may take ", given_.limits.bytes);
  made_->is_long_ = made_->is_long_ || made_->tasks_.size() > kFewTasks || work_ > kLittleWork;
  made_->tasks_.shrink_to_fit();
  made_->keys_.shrink_to_fit();
  return made_;
}

void Planner::place_storages() {
  Offsets offsets;
  made_->places_.resize(used_.size());
  for (int64_t i = 0; i < static_cast<int64_t>(made_->tasks_.size()); ++i) {
    const size_t first = made_->tasks_[i].first_place;
    const size_t last = first + made_->tasks_[i].place_count;
    for (size_t place = first; place < last; ++place) {
      if (used_[place] == nullptr) continue;
      Storage& storage = *used_[place]->storage;
      if (storage.home.kind == Home::kArena && std::exchange(storage.first_task, -1) == i)
        storage.home.offset = offsets.take(storage.bytes);
      made_->places_[place] = {*used_[place], storage.home};
      made_->places_[place].home.offset += used_[place]->offset;
    }
    for (size_t place = first; place < last; ++place) {
      if (used_[place] == nullptr) continue;
      Storage& storage = *used_[place]->storage;
      if (storage.home.kind != Home::kArena || storage.last_task != i) continue;
      offsets.give_back(storage.home.offset, storage.bytes);
      storage.last_task = -1;
    }
  }
  made_->arena_bytes_ = offsets.peak();
}

Planner::Value Planner::value_of(const Operand& operand) const {
  if (operand.kind == Operand::kValue) return values_[operand.integer];
  if (operand.kind == Operand::kInteger) return {Value::kInteger, operand.integer};
  if (operand.kind == Operand::kReal) return {Value::kReal, 0, operand.real};
  check(operand.kind == Operand::kNone, kOtherKind);
  return {};
}

bool Planner::is_none(const Operand& operand) const {
  return operand.kind != Operand::kList && value_of(operand).kind == Value::kNone;
}

bool Planner::is_tensor(const Operand& operand) const {
  return value_of(operand).kind == Value::kTensor;
}

bool Planner::is_real(const Operand& operand) const {
  return value_of(operand).kind == Value::kReal;
}

int64_t Planner::integer(const Operand& operand) const {
  const Value value = value_of(operand);
  check(value.kind == Value::kInteger, kOtherKind);
  return value.integer;
}

double Planner::real(const Operand& operand) const {
  return is_real(operand) ? value_of(operand).real : static_cast<double>(integer(operand));
}

Dims Planner::integers(const Operand& operand) const {
  check(list(operand).size() <= 2 * size_t{kMaxRank}, "a list of sizes is too long");
  Dims all;
  for (const Operand& item : operand.items) all.push_back(integer(item));
  return all;
}

int Planner::axis(const Operand& operand, int rank) const {
  const int64_t axis = integer(operand);
  check(0 <= axis && axis < rank, "axis ", axis, " is not among ", rank, " axes");
  return static_cast<int>(axis);
}

const Tensor& Planner::any_tensor(const Operand& operand) const {
  const Value value = value_of(operand);
  if (value.kind != Value::kTensor) refuse(Fault::kValue, kOtherKind);
  return *value.tensor;
}

const Tensor& Planner::tensor(const Operand& operand) const {
  const Tensor& tensor = any_tensor(operand);
  check(tensor.packed == nullptr, "only a product can read a packed weight");
  return tensor;
}

const std::vector<Operand>& Planner::list(const Operand& operand) {
  check(operand.kind == Operand::kList, kOtherKind);
  return operand.items;
}

const Name& Planner::name(const Operand& operand) {
  if (operand.kind != Operand::kName) refuse(Fault::kValue, kOtherKind);
  return *operand.name;
}

Element Planner::element(const Operand& operand) {
  const std::optional<Element> element = name(operand).element;
  if (!element) refuse(Fault::kValue, "a dtype is unknown");
  return *element;
}

// Also a view's, since whatever reads it takes time for each element.
void Planner::check_size(const Tensor& tensor) const {
  check(tensor.rank() <= kMaxRank, "a tensor has more than ", kMaxRank, " axes");
  double span = 1;  // with any empty axes left out, so that no stride can overflow
  for (const int64_t size : tensor.shape) {
    check(size >= 0, "shape ", tensor.shape, " has a negative size");
    span *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (span * static_cast<double>(size_of(tensor.element)) > given_.limits.bytes)
    refuse(Fault::kMemory, "a tensor of shape ", tensor.shape, " is too large for this call");
}

void Planner::give(const Tensor& tensor) {
  check_size(tensor);
  values_.back() = {Value::kTensor, 0, 0, &tensor};
}

void Planner::give_integer(int64_t integer) { values_.back() = {Value::kInteger, integer}; }

void Planner::give_real(double real) { values_.back() = {Value::kReal, 0, real}; }

void Planner::give_argument(Home::Kind kind, int64_t position) {
  const Arguments& all = kind == Home::kArgument ? given_.arguments : given_.constants;
  check(static_cast<size_t>(position) < all.size(), "there is no argument or constant ", position);
  const Argument& argument = *all[position];
  if (argument.kind == Argument::kInteger) give_integer(argument.integer);
  if (argument.kind == Argument::kReal) give_real(real_of({argument.integer}));
  if (argument.kind != Argument::kTensor) return;
  Tensor& tensor = tensors_.add();
  static_cast<TypedView&>(tensor) = argument.view;
  tensor.data = nullptr;
  tensor.storage = &storages_.add(Storage{{kind, static_cast<int>(position)}});
  give(tensor);
}

Tensor& Planner::allocate(Element element, const Dims& shape, const Dims& order) {
  Tensor unplaced;
  unplaced.element = element;
  unplaced.shape = shape;
  check_size(unplaced);
  return allocate(element, dense_layout(carrier_of(element), shape, order));
}

Tensor& Planner::allocate(Element element, const Layout& dense) {
  Tensor& tensor = tensors_.add();
  static_cast<Layout&>(tensor) = dense;
  tensor.element = element;
  check_size(tensor);
  const int64_t bytes = element_count(dense.shape) * size_of(element);
  tensor.storage = &storages_.add(Storage{{Home::kArena}, bytes});
  return tensor;
}

Tensor& Planner::number(int64_t integer) {
  Tensor& tensor = tensors_.add();
  tensor.element = Element::kInt64;
  tensor.dtype = carrier_of(tensor.element);
  tensor.storage = &numbers_;
  tensor.offset = static_cast<int64_t>(made_->numbers_.size() * sizeof integer);
  made_->numbers_.push_back(integer);
  return tensor;
}

Tensor& Planner::number(double real) {
  Tensor& tensor = number(word_of(real));
  tensor.element = Element::kFloat64;
  return tensor;
}

Tensor& Planner::broadcast(const Tensor& x, const Dims& shape) {
  const int added = shape.size() - x.rank();
  Tensor& view = alias(x);
  view.shape = shape;
  view.strides.assign(shape.size(), 0);
  check_size(view);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape[axis];
    check(added >= 0 && (size == 1 || size == shape[added + axis]), "shape ", x.shape,
          " does not broadcast to ", shape);
    if (size != 1) view.strides[added + axis] = x.strides[axis];
  }
  return view;
}

void Planner::add(Executable::Task task, const Tensors& tensors, double work) {
  work_ += kWorkPerTask + work;
  task.first_place = used_.size();
  task.place_count = tensors.size();
  const auto position = static_cast<int64_t>(made_->tasks_.size());
  for (const Tensor* tensor : tensors) {
    used_.push_back(tensor);
    if (tensor == nullptr) continue;
    if (tensor->packed == nullptr) work_ += bytes_of(*tensor);
    if (tensor->storage->first_task < 0) tensor->storage->first_task = position;
    tensor->storage->last_task = position;
  }
  made_->tasks_.push_back(task);
  check(work_ <= given_.limits.work && used_.size() <= kMostTensorsUsed,
        "the call would take more work than a model may for inputs of this size");
}

void Planner::add_task(Kernel kernel, const Tensors& tensors, const Option& option) {
  if (!tensors.back()->is_empty()) add({kernel, 0, 0, option, 0, 0}, tensors, 0);
}

void Planner::copy(const Tensor& from, const Tensor& to) {
  const Kernel kernel = [](const std::vector<TypedView>& views, const Option& /*option*/) {
    general::convert(views[0], views[1]);
  };
  add_task(kernel, {&broadcast(from, to.shape), &to});
}

Cache::PlanPtr Planner::find_plan(Key& key, const Tensors& inputs) {
  const std::vector<Operation::Input>& expected = key.op().inputs;
  check(expected.size() == static_cast<size_t>(inputs.size()), key.op().name, " has ",
        expected.size(), " inputs");
  for (int i = 0; i < inputs.size(); ++i) {
    const Tensor* input = inputs[i];
    if (input == nullptr) {
      check(expected[i].is_optional(), expected[i].name, " is missing");
      key.add_absent_input();
      continue;
    }
    const bool is_mask = expected[i].kind == Operation::Input::kMask;
    check(is_float(input->element) || (is_mask && input->element == Element::kBool),
          expected[i].name, " must hold floats");
    check(input->packed == nullptr || expected[i].kind == Operation::Input::kPackable,
          expected[i].name, " cannot be packed");
    key.add_input(*input, packing_of(*input));
  }
  return calls::Lookup(host_, cache_, key, unstored_).plan();
}

void Planner::add_call(const Cache::PlanPtr& plan, const Tensors& tensors, int repeated_axes) {
  const Tensor& result = *tensors.back();
  if (result.is_empty()) return;
  const auto next = static_cast<int>(made_->keys_.size());
  const auto [known, is_new] = keys_.try_emplace(plan, next);
  if (is_new) made_->keys_.push_back(plan->key);
  int64_t repeats = 1;
  for (int axis = 0; axis < repeated_axes; ++axis) repeats *= result.shape[axis];
  made_->is_long_ = made_->is_long_ || plan->is_long(Pass::kForward);
  add({nullptr, known->second, repeated_axes, {repeats}, 0, 0}, tensors,
      static_cast<double>(repeats) * (plan->multiplications + kWorkPerTask));
}

void Planner::add_output(const Tensor& x, const Layout& dense) {
  const bool is_whole = x.storage->home.kind == Home::kArena && x.offset == 0 &&
                        static_cast<double>(x.storage->bytes) == bytes_of(x);
  const Tensor* result = &x;
  if (!is_whole || !lies_like(x, dense)) {
    result = &allocate(x.element, dense);
    copy(x, *result);
  }
  result->storage->home = {Home::kOutput, static_cast<int>(made_->outputs_.size())};
  made_->outputs_.push_back({{dense}, x.element});
  output_bytes_ += bytes_of(x);
}

}  // namespace dnnact::program
