// One call, from Python objects to Python objects: arrays, key, plan, run.
#pragma once

#include "python/plans.h"

namespace dnnact::python {

struct Request {
  py::handle name;
  py::handle inputs;  // a tuple; with a pin, None stands for an input that backward does not read
  py::handle parameters;
  py::handle backend;
  py::handle out = Py_None;
  // Backward only.
  py::handle incoming;
  py::handle accumulate = Py_False;
  py::handle from_output = Py_False;
  py::handle needs = Py_None;
  py::handle pin = Py_None;
};

py::object run_call(const Request& request);

// The plan that the call would use. Nothing runs or is counted.
Pin pin_call(const Request& request);

}  // namespace dnnact::python
