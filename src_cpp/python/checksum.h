// Checksums of saved inputs, on the host or on a GPU.
#pragma once

#include "python/interpreter.h"

namespace dnnact::python {

void bind_checksum(py::module_& module);

}  // namespace dnnact::python
