// Where a result goes: the caller's `out`, or a new array.
#pragma once

#include "python/array.h"

namespace dnnact::python {

// Refuses arrays of different libraries or devices.
void check_same_place(const Array& array, const char* argument, const Array& prototype,
                      const char* prototype_argument);

struct Output {
  Array given;
  Array fresh;  // also stands in for a `given` that partly overlaps an input

  // Checks `out`, and writes nothing.
  void accept(py::handle out, const char* argument, const Layout& layout, const Array& prototype);
  // The Python object to return, once the values are in place.
  py::object finish(const Array& prototype);
};

}  // namespace dnnact::python
