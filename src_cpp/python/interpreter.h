// Calls back into Python, the GIL, and errors on their way out.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <exception>
#include <string>

#include "base/errors.h"

namespace dnnact::python {

namespace py = pybind11;

// The package hands the core a module of all that the core may call.
void set_hooks(py::handle module);
py::handle hook(const char* name);

// While the interpreter shuts down, Python ends a daemon thread that asks for the GIL by unwinding
// it. Our destructors would then touch objects without the GIL, so the thread sleeps instead.
template <class Work>
auto surviving_exit(const Work& work) {
  try {
    return work();
  } catch (...) {
    if (std::current_exception()) throw;  // that unwinding is no C++ exception
    for (;;) pause();
  }
}

template <class... Arguments>
py::object call(py::handle function, const Arguments&... arguments) {
  const py::tuple packed = py::make_tuple(arguments...);
  PyObject* result =
      surviving_exit([&] { return PyObject_Call(function.ptr(), packed.ptr(), nullptr); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object call_method(py::handle object, PyObject* name, py::handle argument) {
  PyObject* result =
      surviving_exit([&] { return PyObject_CallMethodOneArg(object.ptr(), name, argument.ptr()); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Whether or not this thread holds it already.
class HeldGil {
 public:
  HeldGil() : before_(surviving_exit(PyGILState_Ensure)) {}
  ~HeldGil() { PyGILState_Release(before_); }
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;

 private:
  PyGILState_STATE before_;
};

class ReleasedGil {
 public:
  explicit ReleasedGil(bool release) : state_(release ? PyEval_SaveThread() : nullptr) {}
  ~ReleasedGil() {
    if (state_ != nullptr) surviving_exit([this] { PyEval_RestoreThread(state_); });
  }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  PyThreadState* state_;
};

// Before work that may take threads: if PyTorch is loaded, its team and its limit count.
void follow_torch();

// A short repr, for messages.
std::string describe(py::handle value);

// Inside a catch block: turns a hook's exception into a refusal, so that it names the operation.
[[noreturn]] void rethrow_as_refusal(const py::error_already_set& error, const std::string& prefix);

// Inside a catch block: sets the Python error for the exception in flight.
void set_python_error(const std::string& prefix);

}  // namespace dnnact::python
