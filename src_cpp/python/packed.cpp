#include "python/packed.h"

#include "ops/fingerprint.h"
#include "ops/product/packed_weight.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

std::unique_ptr<PackedWeight> pack(py::handle object) {
  Array weight;
  read_array(object, "weight", weight);
  if (weight.device != kHost) refuse(Fault::kUnsupported, "weight must be on the CPU");
  const ReleasedGil released(true);
  return std::make_unique<PackedWeight>(weight.view);
}

py::object unpack(const PackedWeight& weight) {
  Array plain;
  allocate_numpy(weight.layout(), plain);
  {
    const ReleasedGil released(true);
    weight.unpack(plain.view);
  }
  return plain.object;
}

// Of a tuple of arrays on the CPU, some of which may be None.
py::bytes fingerprint(const py::tuple& arrays) {
  std::string bytes;
  for (const py::handle object : arrays) {
    if (object.is_none()) continue;
    Array array;
    read_array(object, "weight", array);
    if (array.device != kHost) refuse(Fault::kUnsupported, "weight must be on the CPU");
    append_fingerprint(array.view, bytes);
  }
  return {bytes};
}

}  // namespace

void bind_packed_weight(py::module_& module) {
  py::class_<PackedWeight>(module, "Packed")
      .def("unpack", unpack)
      .def("describe", [](const PackedWeight& weight) {
        return py::make_tuple(name_of(weight.layout().dtype), as_tuple(weight.layout().shape));
      });
  module.def("pack", pack);
  module.def("fingerprint", fingerprint);
}

bool read_packed(py::handle object, Array& array) {
  if (is_plain_ndarray(object)) return false;
  static PyObject* const wrapper = hook("PackedWeight").ptr();
  if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(wrapper)) == 0) return false;
  // The core's own object, so that nothing done to the wrapper can free it during the call.
  array.object = object.attr("_packed");
  const auto& weight = array.object.cast<const PackedWeight&>();
  static_cast<Layout&>(array.view) = weight.layout();
  array.view.packed = &weight;
  return true;
}

}  // namespace dnnact::python
