// The extension module dnnact._core; dnnact/_core.pyi describes it.
#include <pybind11/stl.h>

#include "core/pool.h"
#include "cpu/isa.h"
#include "cpu/onednn/onednn.h"
#include "cpu/threads.h"
#include "python/call.h"
#include "python/gpu.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

// "bias_activation:gelu" is bias_activation to its caller.
std::string error_prefix(PyObject* name, const char* suffix) {
  const char* text = PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : nullptr;
  PyErr_Clear();
  const std::string full = text != nullptr ? text : "dnnact";
  return full.substr(0, full.find(':')) + suffix + ": ";
}

py::object forward(PyObject* const* a, Py_ssize_t /*count*/) {
  return run_call({a[0], a[1], a[2], a[4], a[3], {}});
}

py::object backward(PyObject* const* a, Py_ssize_t count) {
  Request request{a[0], a[2], a[3], a[5], a[4], a[1], a[6]};
  if (count > 7) request.from_output = a[7];
  if (count > 8) request.needs = a[8];
  if (count > 9) request.pin = a[9];
  return run_call(request);
}

py::object pin(PyObject* const* a, Py_ssize_t /*count*/) {
  return py::cast(pin_call({a[0], a[1], a[2], a[3], Py_None, {}}));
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

py::dict describe_operation(const Operation& op) {
  static constexpr const char* kKinds[] = {"real", "bound", "bound", "approximation",
                                           "seed", "axis",  "shape"};
  py::dict parameters;
  for (const ops::Parameter& p : op.parameters)
    parameters[p.name] = kKinds[static_cast<int>(p.kind)];
  py::list inputs;
  py::list read;
  for (int i = 0; i < op.input_count(); ++i) {
    inputs.append(op.input_name(i));
    read.append(((op.reads[0] | op.reads[1]) & (1 << i)) != 0);
  }
  py::dict fields;
  fields["inputs"] = py::tuple(inputs);
  fields["parameters"] = parameters;
  fields["read_by_backward"] = py::tuple(read);
  fields["has_from_output"] = op.has_from_output;
  fields["broadcasts"] = op.pairing == Pairing::kBroadcast;
  return fields;
}

void bind_cache(py::module_& module) {
  py::class_<Cache, std::shared_ptr<Cache>>(module, "PlanCache")
      .def(py::init<size_t>())
      .def("resize", &Cache::resize)
      .def("clear", &Cache::clear)
      .def("counters",
           [](const Cache& cache) {
             const Cache::Counters c = cache.counters();
             return py::make_tuple(c.hits, c.misses, c.maxsize, c.currsize, c.evictions,
                                   c.backward_hits, c.size_needed, c.causes);
           })
      .def("entries", [](const Cache& cache) {
        py::list entries;
        for (const Cache::Entry& e : cache.entries())
          entries.append(describe_plan(*e.plan, e.hits));
        return entries;
      });
  py::class_<Pin>(module, "Pin")
      .def_readonly("cache", &Pin::cache)
      .def("describe",
           [](const Pin& pin) {
             return describe_plan(*pin.plan, pin.cache->hits_of(pin.plan->key));
           })
      .def("store", [](const Pin& pin) {
        pin.cache->record(pin.plan, pin.plan->key.hash(), Cache::Use::kWarmUp, true);
      });
  module.attr("process_cache") = process_cache();
  module.attr("selection") = selection_variable();
  module.def("check_described", [](py::handle name, const py::sequence& inputs,
                                   py::handle parameters, py::handle backend, int device) {
    const Plan checked(key_from_description(name, inputs, parameters, backend, device));
  });
  module.def("pin_described", [](py::handle name, const py::sequence& inputs, py::handle parameters,
                                 py::handle backend, int device) {
    return Lookup(key_from_description(name, inputs, parameters, backend, device), nullptr).pin();
  });
}

void bind_pool(py::module_& module) {
  // Exposing the bytes lets NumPy make a view of a pooled result writable again.
  py::class_<pool::Buffer>(module, "PooledBuffer", py::buffer_protocol())
      .def_buffer([](const pool::Buffer& buffer) {
        return py::buffer_info(reinterpret_cast<uint8_t*>(buffer.data()),
                               static_cast<py::ssize_t>(buffer.capacity()));
      });
  module.def("pool_counters", [] {
    const pool::Counters c = pool::counters();
    return py::make_tuple(c.hits, c.misses, c.idle_bytes, c.limit);
  });
  module.def("set_pool_limit", pool::set_limit);
  module.def("clear_pool", pool::clear);
}

void bind_machine(py::module_& module) {
  module.def("set_thread_limit", cpu::set_thread_limit);
  module.def("usable_threads", cpu::usable_threads);
  module.def("set_default_backend",
             [](py::handle name) { set_default_backend(parse_backend(name)); });
  module.def("supported_isas", cpu::supported_isas);
  module.def("isa", cpu::isa_name);
  module.def("choose_isa", [](const std::string& cap) {
    cpu::choose_isa(cap);
    cpu::onednn::cap_isa(cap);
  });
  module.def("onednn_version", cpu::onednn::version);
}

py::list cuda_sources(py::handle name, const std::string& dtype_name) {
  const Operation* first = &find_operation(name);
  const Operation* end = catalog().data() + catalog().size();
  py::list sources;
  for (const Operation* op = first; op == first || (op != end && op->is_variant); ++op) {
    const DType dtype = parse_dtype(dtype_name);
    sources.append(module_source(*op, Pass::kForward, dtype));
    if (!op->is_sum()) sources.append(module_source(*op, Pass::kBackward, dtype));
    if (op->has_from_output) sources.append(module_source(*op, Pass::kFromOutput, dtype));
  }
  return sources;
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
      method<forward, 5>("forward"), method<backward, 7>("backward"), method<pin, 4>("pin"), {}};
  if (PyModule_AddFunctions(module.ptr(), entry_points) < 0) throw py::error_already_set();
  module.def("operations", [] {
    py::dict operations;
    for (const Operation& op : catalog()) {
      if (!op.is_variant) operations[op.name.c_str()] = describe_operation(op);
    }
    return operations;
  });
  module.def("cuda_sources", cuda_sources);
  bind_cache(module);
  bind_pool(module);
  bind_machine(module);
}

}  // namespace dnnact::python
