#include "python/array.h"

#include "python/descriptions.h"
#include "python/parameters.h"
#include "python/torch.h"

namespace dnnact::python {
namespace {

void read_number(py::handle object, const char* argument, Array& array) {
  array.number = PyFloat_AsDouble(object.ptr());
  if (array.number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    refuse(Fault::kValue, argument, " is an int too large for float64");
  }
  array.object = py::reinterpret_borrow<py::object>(object);
  array.view.is_number = true;
  array.view.dtype = DType::kFloat64;
  array.view.data = reinterpret_cast<char*>(&array.number);
}

// Null for whatever NumPy reads.
py::object library_of(py::handle object) {
  static PyObject* const by_type = hook("libraries_by_type").ptr();
  PyObject* known = PyDict_GetItem(by_type, py::type::handle_of(object).ptr());
  if (known != nullptr) return py::reinterpret_borrow<py::object>(known);
  py::object library = call(hook("library_of"), object);
  return library.is_none() ? py::object() : library;
}

}  // namespace

void read_array(py::handle object, const char* argument, Array& array) {
  if (is_plain_ndarray(object)) return read_numpy(object, argument, array);
  if (PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr()))
    return read_number(object, argument, array);
  py::object source;
  try {
    array.library = library_of(object);
    static PyObject* const lend = PyUnicode_InternFromString("lend");
    source = !array.library                        ? call(hook("as_numpy"), object)
             : lends_itself(array.library, object) ? py::reinterpret_borrow<py::object>(object)
                                                   : call_method(array.library, lend, object);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_BufferError)) refuse_export(argument, error);
    rethrow_as_refusal(error, std::string(argument) + ": ");
  }
  if (!array.library) return read_numpy(source, argument, array);
  read_dlpack(source, argument, array);
  array.object = py::reinterpret_borrow<py::object>(object);
}

void allocate(const Layout& layout, const Array& prototype, Array& array) {
  if (!prototype.library) return allocate_numpy(layout, array);
  if (prototype.device == kHost) return allocate_dlpack(layout, prototype, array);
  const py::object fresh = call(prototype.library.attr("empty"), prototype.object,
                                as_tuple(layout.shape), axis_order(layout), name_of(layout.dtype));
  read_array(fresh, "the result", array);
  if (array.view.shape != layout.shape || array.view.dtype != layout.dtype ||
      array.device != prototype.device) {
    refuse(Fault::kUnsupported, "the array library did not allocate the result that was asked for");
  }
}

void refuse_export(const char* argument, const py::error_already_set& error) {
  const std::string text = py::str(error.value());
  refuse(Fault::kType, argument, " cannot be read: ", text.substr(0, text.find('\n')));
}

void refuse_dtype(const char* argument, const Array& array, const std::string& dtype) {
  if (array.takes_integers)
    refuse(Fault::kType, argument, " has dtype ", dtype, ", which no model takes");
  refuse(Fault::kType, argument, " has dtype ", dtype,
         array.is_mask ? "; convert it to bool, in which True takes part"
                       : "; convert it to float32, float64, float16 or bfloat16");
}

}  // namespace dnnact::python
