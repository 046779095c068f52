#include "program/schedule.h"

#include "base/errors.h"
#include "call/call.h"
#include "ops/elementwise/copy.h"
#include "ops/product/packed_weight.h"

namespace dnnact::program {

Layout layout_of(DType dtype, const Dims& shape, const Dims& strides) {
  Layout layout{dtype, shape, strides};
  for (int64_t& stride : layout.strides) stride *= size_of(dtype);
  return layout;
}

void Schedule::borrow(Tensor& tensor) {
  tensor.storage = &storages_.add();
  tensor.storage->data = tensor.view.data;
}

Tensor& Schedule::allocate(const Layout& layout) {
  Tensor& tensor = add_tensor();
  static_cast<Layout&>(tensor.view) = layout;
  tensor.storage = &storages_.add();
  tensor.storage->bytes = element_count(layout.shape) * size_of(layout.dtype);
  if (tensor.storage->bytes == 0) refuse(Fault::kUnsupported, "a tensor is empty");
  bytes_ = std::max(bytes_, tensor.storage->bytes);
  return tensor;
}

Tensor& Schedule::call(Key& key, const Tensors& inputs, std::optional<DType> images,
                       Tensor* place) {
  const std::vector<Operation::Input>& expected = key.op().inputs;
  if (expected.size() != static_cast<size_t>(inputs.size()))
    refuse(Fault::kType, key.op().name, " has ", expected.size(), " inputs");
  for (int i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr && !expected[i].is_optional())
      refuse(Fault::kType, expected[i].name, " is missing");
    const View* view = inputs[i] != nullptr ? &inputs[i]->view : nullptr;
    if (view != nullptr &&
        ((view->packed != nullptr && expected[i].kind != Operation::Input::kPackable) ||
         (view->dtype == DType::kBool && expected[i].kind != Operation::Input::kMask)))
      refuse(Fault::kType, expected[i].name, " must be a plain array of floats");
    view != nullptr ? key.add_input(*view, packing_of(*view)) : key.add_absent_input();
  }
  const calls::Lookup lookup(host_, cache_, key, unstored_);
  lookup.compile(Pass::kForward);
  has_long_call_ = has_long_call_ || lookup.plan()->is_long(Pass::kForward);
  Tensors tensors = inputs;
  const Layout& result = lookup.plan()->results[0];
  const DType dtype = images.value_or(result.dtype);
  if (place == nullptr || place->dtype() != dtype || place->shape() != result.shape) {
    place = &allocate(images ? layout_of(dtype, result.shape, strides::dense(result.shape, true))
                             : result);
  }
  tensors.push_back(place);
  add(lookup.plan(), nullptr, tensors);
  return *tensors.back();
}

void Schedule::add_task(Kernel kernel, const Tensors& tensors) { add(nullptr, kernel, tensors); }

void Schedule::copy(Tensor& from, Tensor& to) {
  add_task([](const Views& views) { elementwise::copy(*views[0], *views[1]); }, {&from, &to});
}

void Schedule::add(Cache::PlanPtr plan, Kernel kernel, const Tensors& tensors) {
  for (const Tensor* tensor : tensors) {
    if (tensor != nullptr) tensor->storage->last_task = task_count_;
  }
  tasks_.add(Task{std::move(plan), kernel, tensors});
  ++task_count_;
}

bool Schedule::is_long() const {
  constexpr size_t kFewTasks = 8;
  constexpr int64_t kFewBytes = 64 << 10;
  return has_long_call_ || task_count_ > kFewTasks || bytes_ > kFewBytes;
}

// The lookup is made again, since earlier calls of this run may have stored or evicted the plan.
void Schedule::run_plan(const Runner& runner, const Plan& plan, Views& views) {
  const calls::Lookup lookup(runner, cache_, plan.key, unstored_);
  Views inputs;
  inputs.assign(views.begin(), views.end() - 1);
  calls::Call call(runner, lookup, inputs, 0);
  call.choose_forward();
  call.add_output(nullptr, views.back());
  call.count();
  call.run();
}

void Schedule::run(const Runner& runner) {
  size_t position = 0;
  tasks_.for_each([&](const Task& task) {
    runner.poll();
    Views views;
    for (Tensor* tensor : task.tensors) {
      views.push_back(tensor != nullptr ? &tensor->view : nullptr);
      if (tensor == nullptr) continue;
      Storage& storage = *tensor->storage;
      if (storage.bytes > 0 && !storage.buffer) {
        storage.buffer = std::make_unique<pool::Buffer>(storage.bytes);
        storage.data = storage.buffer->data();
      }
      tensor->view.data = storage.data + tensor->offset;
    }
    const auto call = [&] { run_plan(runner, *task.plan, views); };
    task.plan ? runner.run_call(*task.plan, std::cref(call)) : task.kernel(views);
    for (const Tensor* tensor : task.tensors) {
      if (tensor != nullptr && tensor->storage->last_task == position &&
          !tensor->storage->is_returned)
        tensor->storage->buffer.reset();
    }
    ++position;
  });
}

}  // namespace dnnact::program
