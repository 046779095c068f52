#include "python/host.h"

#include "python/descriptions.h"

namespace dnnact::python {
namespace {

class Interpreter final : public calls::Host {
  void run_long(const std::function<void()>& work) const override {
    follow_torch();
    const ReleasedGil released(true);
    work();
  }

  void note_miss(const Plan& plan, const std::string& cause) const override {
    if (call(hook("logs_misses")).cast<bool>())
      call(hook("log_miss"), describe_plan(plan, 0), cause);
  }
};

}  // namespace

const calls::Host& host() {
  static const Interpreter interpreter;
  return interpreter;
}

const std::shared_ptr<Cache>& process_cache() {
  static const auto& cache = *new std::shared_ptr<Cache>(std::make_shared<Cache>(0));
  return cache;
}

py::handle selection_variable() {
  static PyObject* const variable = PyContextVar_New("dnnact.cache", Py_None);
  return variable;
}

std::shared_ptr<Cache> selected_cache() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(selection_variable().ptr(), Py_None, &value) < 0)
    throw py::error_already_set();
  const auto selection = py::reinterpret_steal<py::object>(value);
  return selection.is_none() ? nullptr : py::tuple(selection)[0].cast<std::shared_ptr<Cache>>();
}

PlanHandle plan_for(const Key& key) {
  const std::shared_ptr<Cache> selected = selected_cache();
  const std::shared_ptr<Cache>& cache = selected ? selected : process_cache();
  const calls::Lookup lookup(host(), *cache, key);
  lookup.compile(Pass::kForward);
  return {cache, lookup.plan()};
}

}  // namespace dnnact::python
