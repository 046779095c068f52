// What a dnnact.PackedWeight holds.
#pragma once

#include "cache/key.h"
#include "python/array.h"

namespace dnnact::python {

// kNone if it is no packing's name.
Packing packing_named(py::handle name);

void bind_packed_weight(py::module_& module);

// Returns false for any other object.
bool read_packed(py::handle object, Array& array);

}  // namespace dnnact::python
