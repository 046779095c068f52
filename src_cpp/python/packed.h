// What a dnnact.PackedWeight holds.
#pragma once

#include "python/array.h"

namespace dnnact::python {

void bind_packed_weight(py::module_& module);

// Returns false for any other object.
bool read_packed(py::handle object, Array& array);

}  // namespace dnnact::python
