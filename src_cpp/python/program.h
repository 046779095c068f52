// Programs, on PyTorch's tensors.
#pragma once

#include "python/interpreter.h"

namespace dnnact::python {

void bind_program(py::module_& module);

}  // namespace dnnact::python
