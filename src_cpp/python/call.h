// Reads the arrays of a call, hands it to the core, and makes Python objects of its results.
#pragma once

#include "python/host.h"

namespace dnnact::python {

struct Call {
  py::handle name;
  py::handle inputs;  // a tuple; with `saved`, None stands for an input that backward does not read
  py::handle parameters;
  py::handle backend;
  py::handle out = Py_None;
  bool keeps = false;  // whether forward gives its further results too
  // Backward only.
  py::handle incoming = {};
  py::handle accumulate = Py_False;
  py::handle from_output = Py_False;
  py::handle needs = Py_None;
  py::handle saved = Py_None;  // forward's PlanHandle
  py::handle kept = Py_None;   // a tuple of those results
};

// One output, or a tuple if the pass has several.
py::object run_call(const Call& call);

// The plan that the call would use. Nothing runs or is counted.
PlanHandle find_plan(const Call& call);

}  // namespace dnnact::python
