#include "python/packed.h"

#include "cache/cache.h"
#include "ops/product/packed_weight.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

Packing checked_packing(py::handle name) {
  const Packing packing = packing_named(name);
  if (packing == Packing::kNone) refuse(Fault::kValue, "unknown precision ", describe(name));
  return packing;
}

std::unique_ptr<PackedWeight> pack(py::handle object, py::handle name) {
  const Packing packing = checked_packing(name);
  Array weight;
  read_array(object, "weight", weight);
  if (weight.device != kHost) refuse(Fault::kUnsupported, "weight must be on the CPU");
  Cache::forget_waste(&Costs::reordering);
  follow_torch();
  const ReleasedGil released(true);
  return std::make_unique<PackedWeight>(weight.view, packing);
}

std::unique_ptr<PackedWeight> restore(const std::string& dtype, py::handle shape, py::handle name,
                                      const py::bytes& stored) {
  const Layout layout = dense_layout(parse_dtype(dtype), parse_dims(shape, "shape"), {});
  const Packing packing = checked_packing(name);
  const std::string_view bytes = stored;
  follow_torch();
  const ReleasedGil released(true);
  return std::make_unique<PackedWeight>(layout, packing, bytes);
}

py::bytes store(const PackedWeight& weight) {
  const py::bytes stored(nullptr, weight.stored_bytes());
  follow_torch();
  {
    const ReleasedGil released(true);
    weight.store(PyBytes_AS_STRING(stored.ptr()));
  }
  return stored;
}

py::object unpack(const PackedWeight& weight) {
  Array plain;
  allocate_numpy(weight.layout(), plain);
  follow_torch();
  {
    const ReleasedGil released(true);
    weight.unpack(plain.view);
  }
  return plain.object;
}

}  // namespace

Packing packing_named(py::handle name) {
  for (size_t i = 1; i < std::size(kPackingNames) && PyUnicode_Check(name.ptr()); ++i) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), kPackingNames[i]) == 0)
      return static_cast<Packing>(i);
  }
  return Packing::kNone;
}

void bind_packed_weight(py::module_& module) {
  py::class_<PackedWeight>(module, "Packed")
      .def("unpack", unpack)
      .def("store", store)
      .def("stored_bytes", &PackedWeight::stored_bytes)
      .def("describe", [](const PackedWeight& weight) {
        return py::make_tuple(name_of(weight.layout().dtype), as_tuple(weight.layout().shape),
                              name_of(weight.packing()));
      });
  module.def("pack", pack);
  module.def("restore_packed", restore);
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
