// The caches and the pool, as Python sees them.
#pragma once

#include "python/interpreter.h"

namespace dnnact::python {

void bind_cache(py::module_& module);
void bind_pool(py::module_& module);

}  // namespace dnnact::python
