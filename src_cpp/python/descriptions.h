// Operations, keys and plans as plain Python values, for reports, manifests and PyTorch's tracers.
#pragma once

#include "cache/plan.h"
#include "python/interpreter.h"

namespace dnnact::python {

py::dict describe_operation(const Operation& op);
py::dict describe_plan(const Plan& plan, uint64_t hits);
// What the shape rule gives.
py::dict describe_layouts(const Plan& plan);

// From what describe_plan gives.
Key key_from_description(py::handle name, const py::sequence& inputs, py::handle parameters,
                         py::handle backend, int device, const std::optional<std::string>& result);

// Every axis, slowest first.
py::tuple axis_order(const Layout& layout);
Dims parse_order(py::handle axes, const Dims& shape);

}  // namespace dnnact::python
