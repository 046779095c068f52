#include "python/packed.h"

#include "ops/packed_weight.h"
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
    weight.storage()->unpack(plain.view);
  }
  return plain.object;
}

}  // namespace

void bind_packed_weight(py::module_& module) {
  py::class_<PackedWeight>(module, "Packed")
      .def("unpack", unpack)
      .def("describe", [](const PackedWeight& weight) {
        return py::make_tuple(name_of(weight.layout().dtype), as_tuple(weight.layout().shape));
      });
  module.def("pack", pack);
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
