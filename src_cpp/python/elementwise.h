// What only the elementwise family has to show. No call goes through here.
#pragma once

#include "python/interpreter.h"

namespace dnnact::python {

void bind_elementwise(py::module_& module);

}  // namespace dnnact::python
