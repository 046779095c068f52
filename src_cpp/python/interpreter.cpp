#include "python/interpreter.h"

#include "runtime/openmp/openmp.h"

namespace dnnact::python {
namespace {

PyObject* hooks = nullptr;

PyObject* exception_type(Fault fault) {
  switch (fault) {
    case Fault::kType:
      return PyExc_TypeError;
    case Fault::kValue:
      return PyExc_ValueError;
    case Fault::kMemory:
      return PyExc_MemoryError;
    default:
      return hook("UnsupportedError").ptr();
  }
}

}  // namespace

void set_hooks(py::handle module) { hooks = module.inc_ref().ptr(); }

py::handle hook(const char* name) {
  if (hooks == nullptr) throw std::runtime_error("dnnact's import has not finished");
  return py::getattr(hooks, name);  // the module keeps it alive
}

void follow_torch() {
  static PyObject* const name = PyUnicode_InternFromString("torch");
  static PyObject* const modules = Py_NewRef(PyImport_GetModuleDict());
  const auto torch = py::reinterpret_borrow<py::object>(PyDict_GetItem(modules, name));
  if (!torch || torch.is_none()) return;
  openmp::expect_teams();
  // PyTorch gives a thread its number of threads only when that thread first asks for it.
  thread_local bool has_asked = false;
  if (has_asked) return;
  const py::object ask = py::getattr(torch, "get_num_threads", py::none());
  if (ask.is_none()) return;  // its import has not got that far
  const int limit = openmp::lowered_thread_limit();
  call(ask);
  openmp::keep_limit(limit);
  has_asked = true;
}

std::string describe(py::handle value) { return py::str(call(hook("describe"), value)); }

void rethrow_as_refusal(const py::error_already_set& error, const std::string& prefix) {
  for (const Fault fault : {Fault::kType, Fault::kValue, Fault::kMemory, Fault::kUnsupported}) {
    if (error.matches(exception_type(fault)))
      refuse(fault, prefix, std::string(py::str(error.value())));
  }
  throw;
}

void set_python_error(const std::string& prefix) {
  const auto set = [&prefix](PyObject* type, const char* message) {
    PyErr_Format(type, "%s%s", prefix.c_str(), message);
  };
  try {
    throw;
  } catch (const Error& error) {
    set(exception_type(error.fault), error.what());
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    set(PyExc_MemoryError, "out of memory");
  } catch (const std::exception& error) {
    set(PyExc_RuntimeError, error.what());
  }
}

}  // namespace dnnact::python
