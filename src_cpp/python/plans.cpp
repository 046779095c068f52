#include "python/plans.h"

#include <chrono>

#include "cpu/routing.h"
#include "python/gpu.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

Cache::PlanPtr build(const Key& key) {
  const auto start = std::chrono::steady_clock::now();
  auto plan = std::make_shared<Plan>(key);
  if (key.backend == Backend::kCuda || (key.backend == Backend::kAuto && key.device != kHost)) {
    plan->route = gpu_route(*plan);
  } else if (key.device == kHost) {
    plan->route = cpu::choose_route(*plan);
  } else {
    refuse(Fault::kUnsupported, "backend '", kBackendNames[static_cast<int>(key.backend)],
           "' runs on the CPU, but the arrays are on cuda:", key.device);
  }
  plan->build_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return plan;
}

std::shared_ptr<Cache> selected_cache() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(selection_variable().ptr(), Py_None, &value) < 0)
    throw py::error_already_set();
  const auto selection = py::reinterpret_steal<py::object>(value);
  return selection.is_none() ? nullptr : py::tuple(selection)[0].cast<std::shared_ptr<Cache>>();
}

InputKey input_from_description(const py::tuple& fields) {
  InputKey input;
  const auto dtype = fields[0].cast<std::string>();
  input.weak = dtype == "number";
  input.dtype = input.weak ? DType::kFloat64 : parse_dtype(dtype);
  input.shape = parse_dims(fields[1], "shape");
  const Dims order = parse_dims(fields[2], "order");
  const Dims every_axis = complete_order(input.shape, {});
  if (!std::is_permutation(order.begin(), order.end(), every_axis.begin(), every_axis.end())) {
    refuse(Fault::kValue, "order ", order, " does not list the axes of shape ", input.shape);
  }
  if (input.weak && !input.shape.empty()) refuse(Fault::kValue, "a number has no shape");
  find_memory_order(dense_layout(input.dtype, input.shape, order), input.order);
  return input;
}

}  // namespace

const std::shared_ptr<Cache>& process_cache() {
  static const auto& cache = *new std::shared_ptr<Cache>(std::make_shared<Cache>(0));
  return cache;
}

py::handle selection_variable() {
  static PyObject* const variable = PyContextVar_New("dnnact.cache", Py_None);
  return variable;
}

Lookup::Lookup(const Key& key, const Pin* pin)
    : selected_(pin != nullptr ? pin->cache : selected_cache()), hash_(key.hash()) {
  pinned_ = pin != nullptr && pin->plan->key == key;
  plan_ = pinned_ ? pin->plan : cache().peek(key, hash_);
  built_ = plan_ == nullptr;
  if (built_) plan_ = build(key);
}

void Lookup::record(Cache::Use use) const {
  const std::string cause =
      cache().record(plan_, hash_, pinned_ ? Cache::Use::kSavedBackward : use, built_);
  if (!cause.empty() && call(hook("logs_misses")).cast<bool>()) {
    call(hook("log_miss"), describe_plan(*plan_, 0), cause);
  }
}

py::dict describe_plan(const Plan& plan, uint64_t hits) {
  const Key& key = plan.key;
  py::list inputs;
  for (int i = 0; i < key.op->input_count(); ++i) {
    const InputKey& input = key.inputs[i];
    inputs.append(py::make_tuple(input.weak ? "number" : name_of(input.dtype),
                                 as_tuple(input.shape),
                                 as_tuple(complete_order(input.shape, input.order))));
  }
  py::dict fields;
  fields["name"] = key.op->name;
  fields["params"] = parameters_of(key);
  fields["inputs"] = inputs;
  fields["requested"] = kBackendNames[static_cast<int>(key.backend)];
  fields["device"] = key.device;
  fields["dtype"] = name_of(plan.result.dtype);
  fields["backend"] = kBackendNames[static_cast<int>(plan.route.backend)];
  fields["implementation"] = plan.route.implementation;
  fields["reason"] = plan.route.reason;
  fields["hits"] = hits;
  fields["build_seconds"] = plan.build_seconds;
  return fields;
}

Key key_from_description(py::handle name, const py::sequence& inputs, py::handle parameters,
                         py::handle backend, int device) {
  Key key;
  parse_parameters(find_operation(name), parameters, key);
  if (inputs.size() != static_cast<size_t>(key.op->input_count())) {
    refuse(Fault::kValue, "expected ", key.op->input_count(), " inputs, got ", inputs.size());
  }
  for (int i = 0; i < key.op->input_count(); ++i) key.inputs[i] = input_from_description(inputs[i]);
  key.backend = parse_backend(backend);
  key.device = device;
  return key;
}

}  // namespace dnnact::python
