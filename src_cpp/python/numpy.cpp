// NumPy arrays, through the C API: bfloat16 cannot cross DLPack, and this is quicker.
#include "python/array.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>

#include "runtime/pool.h"

namespace dnnact::python {
namespace {

// That of bfloat16 is null until it is needed.
PyArray_Descr* descriptors[kElementCount];

void learn(py::handle make, Element element) {
  descriptors[static_cast<int>(element)] =
      reinterpret_cast<PyArray_Descr*>(call(make, name_of(element)).release().ptr());
}

PyArray_Descr* descriptor_of(Element element) {
  if (descriptors[static_cast<int>(element)] == nullptr) learn(hook("numpy_dtype"), element);
  return descriptors[static_cast<int>(element)];
}

PyArrayObject* as_ndarray(py::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

py::object own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw py::error_already_set();
  const py::object make = py::module_::import("numpy").attr("dtype");
  for (int i = 0; i < kElementCount; ++i) {
    if (static_cast<Element>(i) != Element::kBFloat16) learn(make, static_cast<Element>(i));
  }
}

bool is_plain_ndarray(py::handle object) { return PyArray_CheckExact(object.ptr()); }

void read_numpy(py::handle object, const char* argument, Array& array) {
  if (!PyArray_Check(object.ptr())) refuse(Fault::kType, argument, " is not an array");
  PyArrayObject* ndarray = as_ndarray(object);
  // NumPy has two types of one size on some systems, such as long and long long.
  const int type = PyArray_TYPE(ndarray);
  if (type >= NPY_USERDEF) descriptor_of(Element::kBFloat16);
  PyArray_Descr** const last = descriptors + array.readable_elements();
  PyArray_Descr** const found = std::find_if(descriptors, last, [type](const PyArray_Descr* own) {
    if (own == nullptr) return false;
    return own->type_num == type ||
           (PyTypeNum_ISINTEGER(type) && PyArray_EquivTypenums(own->type_num, type) != 0);
  });
  if (found == last) refuse_dtype(argument, array, py::str(object.attr("dtype")));
  const auto element = static_cast<Element>(found - descriptors);
  const int rank = PyArray_NDIM(ndarray);
  array.view.dtype = carrier_of(element);
  if (is_integer(element)) array.integers = element;
  array.view.shape.assign(PyArray_DIMS(ndarray), PyArray_DIMS(ndarray) + rank);
  array.view.strides.assign(PyArray_STRIDES(ndarray), PyArray_STRIDES(ndarray) + rank);
  array.view.data = PyArray_BYTES(ndarray);
  array.view.byte_swapped = PyArray_ISBYTESWAPPED(ndarray);
  array.writable = PyArray_ISWRITEABLE(ndarray);
  array.object = py::reinterpret_borrow<py::object>(object);
}

void allocate_numpy(const Layout& layout, Array& array) {
  const size_t bytes = element_count(layout.shape) * size_of(layout.dtype);
  std::unique_ptr<pool::Buffer> buffer;
  if (bytes >= pool::kSmallestPooled) buffer = std::make_unique<pool::Buffer>(bytes);
  PyArray_Descr* descriptor = descriptor_of(array.integers.value_or(element_of(layout.dtype)));
  Py_INCREF(descriptor);
  // On macOS, NumPy's integer is another type than int64_t.
  npy_intp shape[kMaxRank];
  npy_intp strides[kMaxRank];
  std::copy(layout.shape.begin(), layout.shape.end(), shape);
  std::copy(layout.strides.begin(), layout.strides.end(), strides);
  array.object = own(PyArray_NewFromDescr(&PyArray_Type, descriptor, layout.shape.size(), shape,
                                          strides, buffer ? buffer->data() : nullptr,
                                          buffer ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (buffer) {
    // Every view keeps this base alive, so the buffer returns when the last of them dies.
    py::object base = py::cast(std::move(buffer));
    if (PyArray_SetBaseObject(as_ndarray(array.object), base.release().ptr()) < 0) {
      throw py::error_already_set();
    }
  }
  static_cast<Layout&>(array.view) = layout;
  array.view.data = PyArray_BYTES(as_ndarray(array.object));
}

}  // namespace dnnact::python
