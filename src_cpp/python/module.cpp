// The extension module dnnact._core; dnnact/_core.pyi describes it.
#include <pybind11/stl.h>

#include "onednn/library.h"
#include "ops/catalog.h"
#include "python/caches.h"
#include "python/call.h"
#include "python/checksum.h"
#include "python/descriptions.h"
#include "python/elementwise.h"
#include "python/gpu.h"
#include "python/packed.h"
#include "python/parameters.h"
#include "python/program.h"
#include "python/torch.h"
#include "runtime/cache_sizes.h"
#include "runtime/isa.h"
#include "runtime/openmp/openmp.h"
#include "runtime/os/os.h"
#include "runtime/team.h"

namespace dnnact::python {
namespace {

// "bias_activation:gelu" is bias_activation to its caller.
std::string error_prefix(PyObject* name, const char* suffix) {
  const char* text = PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : nullptr;
  PyErr_Clear();
  const std::string full = text != nullptr ? text : "dnnact";
  return full.substr(0, full.find(':')) + suffix + ": ";
}

py::object forward(PyObject* const* a, Py_ssize_t count) {
  return run_call({a[0], a[1], a[2], a[4], a[3], count > 5 && a[5] == Py_True});
}

py::object backward(PyObject* const* a, Py_ssize_t count) {
  Call call{a[0], a[2], a[3], a[5], a[4], false, a[1], a[6]};
  if (count > 7) call.from_output = a[7];
  if (count > 8) call.needs = a[8];
  if (count > 9) call.saved = a[9];
  if (count > 10) call.kept = a[10];
  return run_call(call);
}

py::object plan(PyObject* const* a, Py_ssize_t /*count*/) {
  return py::cast(find_plan({a[0], a[1], a[2], a[3]}));
}

// The per-call entry points skip pybind11's dispatcher, which would cost as much as a small call.
template <auto kBody, Py_ssize_t kFewest>
PyMethodDef method(const char* name) {
  const auto entry = [](PyObject* /*module*/, PyObject* const* args,
                        Py_ssize_t count) -> PyObject* {
    if (count < kFewest) return PyErr_Format(PyExc_TypeError, "expected %zd arguments", kFewest);
    try {
      return kBody(args, count).release().ptr();
    } catch (const std::exception&) {
      set_python_error(error_prefix(args[0], kBody == backward ? "_backward" : ""));
      return nullptr;
    }
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+entry)), METH_FASTCALL,
          nullptr};
}

void bind_descriptions(py::module_& module) {
  module.def("operations", [] {
    py::dict operations;
    for (const Operation& op : catalog()) operations[op.name.c_str()] = describe_operation(op);
    return operations;
  });
  module.def("plan_described", [](py::handle name, const py::sequence& inputs,
                                  py::handle parameters, py::handle backend, int device,
                                  const std::optional<std::string>& result) {
    return plan_for(key_from_description(name, inputs, parameters, backend, device, result));
  });
  // Without `features`, the processor's own.
  module.def(
      "layouts_described",
      [](py::handle name, const py::sequence& inputs, py::handle parameters, py::handle backend,
         int device, const std::optional<std::set<std::string>>& features,
         const std::optional<std::string>& result) {
        const Key key = key_from_description(name, inputs, parameters, backend, device, result);
        const auto has = [&features](const char* feature) { return features->count(feature) > 0; };
        return describe_layouts(
            *key.op().plan(key, features ? Features{has("bfloat16"), has("int8"), has("amx")}
                                         : onednn::features()));
      },
      py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg("features") = py::none(),
      py::arg("result") = py::none());
  module.def("axis_order", [](py::handle shape, py::handle strides) {
    const Layout layout{DType::kFloat32, parse_dims(shape, "shape"),
                        parse_dims(strides, "strides")};
    if (layout.shape.size() != layout.strides.size()) refuse(Fault::kValue, "the ranks differ");
    return axis_order(layout);
  });
}

void bind_machine(py::module_& module) {
  module.def("set_thread_limit", [](int threads) {
    if (threads < usable_threads()) Cache::forget_waste(&Costs::stalled);
    set_thread_limit(threads);
  });
  module.def("usable_threads", [] {
    follow_torch();
    return usable_threads();
  });
  module.def("allowed_cpus", openmp::cpus_before_pinning);
  module.def("has_openmp", openmp::is_present);
  module.def("system_layer", os::name);
  module.def("copy_access_list", os::copy_access_list);
  module.def("set_cache_sizes", set_cache_sizes);
  module.def("splits_during", [](py::handle work) {
    const Team::Log log;
    call(work);
    return log.splits;
  });
  module.def("set_default_backend",
             [](py::handle name) { set_default_backend(parse_backend(name)); });
  module.def("supported_isas", supported_isas);
  module.def("isa", isa_name);
  module.def("choose_isa", [](const std::string& cap) {
    choose_isa(cap);
    onednn::cap_isa(cap);
  });
  module.def("features", [] {
    const Features features = onednn::features();
    std::set<std::string> names;
    if (features.bfloat16) names.insert("bfloat16");
    if (features.int8) names.insert("int8");
    if (features.amx) names.insert("amx");
    return names;
  });
  module.def("onednn_version", onednn::version);
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  import_numpy();
  py::register_local_exception_translator([](std::exception_ptr failure) {
    try {
      std::rethrow_exception(std::move(failure));
    } catch (const Error&) {
      set_python_error("");
    }
  });
  static PyMethodDef entry_points[] = {
      method<forward, 5>("forward"), method<backward, 7>("backward"), method<plan, 4>("plan"), {}};
  if (PyModule_AddFunctions(module.ptr(), entry_points) < 0) throw py::error_already_set();
  module.def("set_hooks", set_hooks);
  cuda::load_program = load_program;
  Py_AtExit(onednn::stop_compiling);
  bind_descriptions(module);
  bind_elementwise(module);
  bind_checksum(module);
  bind_packed_weight(module);
  bind_frozen(module);
  bind_program(module);
  bind_cache(module);
  bind_pool(module);
  bind_machine(module);
}

}  // namespace dnnact::python
