#include "python/array.h"

#include "python/parameters.h"

namespace dnnact::python {
namespace {

void read_number(py::handle object, const char* argument, Array& array) {
  array.number = PyFloat_AsDouble(object.ptr());
  if (array.number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    refuse(Fault::kValue, argument, " is an int too large for float64");
  }
  array.object = py::reinterpret_borrow<py::object>(object);
  array.weak = true;
  array.view.dtype = DType::kFloat64;
  array.view.data = reinterpret_cast<char*>(&array.number);
}

}  // namespace

bool read_array(py::handle object, const char* argument, Array& array) {
  if (is_plain_ndarray(object)) {
    read_numpy(object, argument, array);
    return true;
  }
  if (PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr())) {
    read_number(object, argument, array);
    return true;
  }
  static PyObject* lend = nullptr;
  if (lend == nullptr) lend = hook("lend").ptr();
  py::tuple lent;
  try {
    lent = call(lend, object);
  } catch (const py::error_already_set& error) {
    rethrow_as_refusal(error, std::string(argument) + ": ");
  }
  const py::object source = lent[1];
  if (lent[0].is_none()) {
    read_numpy(source, argument, array);
    return true;
  }
  array.library = lent[0];
  if (source.is_none()) return false;
  read_dlpack(source, argument, array);
  array.object = py::reinterpret_borrow<py::object>(object);
  return true;
}

void allocate(const Layout& layout, const Array& model, Array& array) {
  if (!model.library) return allocate_numpy(layout, array);
  if (model.device == kHost) return allocate_dlpack(layout, model, array);
  Dims order;
  find_memory_order(layout, order);
  const py::object fresh =
      call(model.library.attr("empty"), model.object, as_tuple(layout.shape),
           as_tuple(complete_order(layout.shape, order)), name_of(layout.dtype));
  if (!read_array(fresh, "the result", array) || array.view.shape != layout.shape ||
      array.view.dtype != layout.dtype || array.device != model.device) {
    refuse(Fault::kUnsupported, "the array library did not allocate the result that was asked for");
  }
}

void refuse_dtype(const char* argument, const std::string& dtype) {
  refuse(Fault::kType, argument, " has dtype ", dtype,
         "; convert it to float32, float64, float16 or bfloat16");
}

}  // namespace dnnact::python
