// What a whole model asks of every one of its tensors in every call, and so is not left to Python.
#pragma once

#include "python/array.h"

namespace dnnact::python {

// Whether `Torch.lend` would return the tensor as it is.
bool lends_itself(py::handle library, py::handle object);

// The frozen copies that lie on the first of some tensors, of which the others may be null.
// dnnact/torch/_ops/frozen.py makes them.
using Sources = SmallVector<const Array*>;
// The copy for this use. If the tensors have changed, it is what store(key, stamp, tensors) gives.
py::object derived(py::handle use, const Sources& sources, py::handle store);

void bind_frozen(py::module_& module);

}  // namespace dnnact::python
