#include "python/plans.h"

#include "python/descriptions.h"

namespace dnnact::python {
namespace {

void compile_without_gil(const Plan& plan, Pass pass) {
  if (plan.is_compiled(pass)) return;
  const ReleasedGil released(true);
  plan.compile(pass);
}

Cache::PlanPtr build(const Key& key) {
  const auto start = meter::Clock::now();
  std::unique_ptr<Plan> plan = key.op().plan(key);
  compile_without_gil(*plan, Pass::kForward);
  plan->build_seconds = meter::seconds_since(start);
  return plan;
}

std::shared_ptr<Cache> selected_cache() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(selection_variable().ptr(), Py_None, &value) < 0)
    throw py::error_already_set();
  const auto selection = py::reinterpret_steal<py::object>(value);
  return selection.is_none() ? nullptr : py::tuple(selection)[0].cast<std::shared_ptr<Cache>>();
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

Lookup::Lookup(const Key& key, const PlanHandle* saved)
    : selected_(saved != nullptr ? saved->cache : selected_cache()), hash_(key.hash()) {
  is_saved_ = saved != nullptr && saved->plan->key == key;
  plan_ = is_saved_ ? saved->plan : cache().peek(key, hash_, sighting_);
  built_ = plan_ == nullptr;
  if (built_) plan_ = build(key);
}

void Lookup::compile(Pass pass) const {
  if (plan_->is_compiled(pass)) return;
  const auto start = meter::Clock::now();
  compile_without_gil(*plan_, pass);
  cache().reweigh(*plan_, meter::seconds_since(start));
}

void Lookup::record(Cache::Use use) const {
  const std::string cause =
      cache().record(plan_, hash_, is_saved_ ? Cache::Use::kSavedBackward : use, built_, sighting_);
  if (!cause.empty() && call(hook("logs_misses")).cast<bool>()) {
    call(hook("log_miss"), describe_plan(*plan_, 0), cause);
  }
}

}  // namespace dnnact::python
