#include "python/parameters.h"

#include <cmath>

namespace dnnact::python {
namespace {

Backend default_backend = Backend::kAuto;

bool equals(py::handle text, const char* expected) {
  return PyUnicode_Check(text.ptr()) && PyUnicode_CompareWithASCIIString(text.ptr(), expected) == 0;
}

double parse_real(py::handle value, const char* name) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  if (!PyLong_Check(value.ptr()) && !call(hook("is_real"), value).cast<bool>()) {
    refuse(Fault::kType, name, " must be a real number, got ", describe(value));
  }
  const double real = PyFloat_AsDouble(value.ptr());
  if (real == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    refuse(Fault::kValue, name, " must be finite, got ", describe(value));
  }
  return real;
}

py::object parse_index(py::handle value, const char* name) {
  PyObject* index = PyBool_Check(value.ptr()) ? nullptr : PyNumber_Index(value.ptr());
  if (index == nullptr) {
    PyErr_Clear();
    refuse(Fault::kType, name, " must be an integer, got ", describe(value));
  }
  return py::reinterpret_steal<py::object>(index);
}

int64_t parse_integer(py::handle value, const char* name, int64_t least, int64_t most) {
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(parse_index(value, name).ptr(), &overflow);
  if (overflow != 0 || integer < least || integer > most) {
    refuse(Fault::kValue, name, " is out of range, got ", describe(value));
  }
  return integer;
}

// A negative seed stands for its two's complement.
uint64_t parse_seed(py::handle value) {
  const py::object index = parse_index(value, "seed");
  if (index < py::int_(INT64_MIN) || index > py::int_(UINT64_MAX)) {
    refuse(Fault::kValue, "seed must fit in 64 bits, got ", describe(value));
  }
  return PyLong_AsUnsignedLongLongMask(index.ptr());
}

PyObject* ids_by_name() {
  py::dict ids;
  for (const Operation& op : catalog()) {
    if (!op.is_variant)
      ids[py::reinterpret_steal<py::str>(PyUnicode_InternFromString(op.name.c_str()))] = op.id;
  }
  return ids.release().ptr();
}

}  // namespace

const Operation& find_operation(py::handle name) {
  static PyObject* ids = nullptr;
  if (ids == nullptr) ids = ids_by_name();
  PyObject* id = PyDict_GetItem(ids, name.ptr());
  if (id == nullptr) refuse(Fault::kValue, "unknown operation ", describe(name));
  return catalog()[PyLong_AsLong(id)];
}

uint64_t parse_parameters(const Operation& op, py::handle values, Key& key) {
  const auto count = static_cast<Py_ssize_t>(op.parameters.size());
  if (!PyTuple_Check(values.ptr()) || PyTuple_GET_SIZE(values.ptr()) != count) {
    refuse(Fault::kType, "expected ", count, " parameters, got ", describe(values));
  }
  key.op = &op;
  uint64_t seed = 0;
  double* real = key.reals.data();
  for (Py_ssize_t i = 0; i < count; ++i) {
    const py::handle value = PyTuple_GET_ITEM(values.ptr(), i);
    const char* name = op.parameters[i].name;
    switch (op.parameters[i].kind) {
      case ParameterKind::kReal:
        *real++ = parse_real(value, name);
        break;
      case ParameterKind::kLowerBound:
        *real++ = value.is_none() ? -INFINITY : parse_real(value, name);
        break;
      case ParameterKind::kUpperBound:
        *real++ = value.is_none() ? INFINITY : parse_real(value, name);
        break;
      case ParameterKind::kApproximation:
        if (equals(value, "none")) break;
        if (!equals(value, "tanh")) {
          refuse(Fault::kValue, name, " must be 'none' or 'tanh', got ", describe(value));
        }
        ++key.op;
        break;
      case ParameterKind::kSeed:
        if (value.is_none()) break;
        seed = parse_seed(value);
        ++key.op;
        break;
      case ParameterKind::kAxis:
        if (value.is_none() && op.pairing == Pairing::kBroadcast) break;
        key.axis = static_cast<int>(parse_integer(value, name, -INT16_MAX, INT16_MAX));
        break;
      case ParameterKind::kShape:
        key.inputs[1].shape = parse_dims(value, name);
        break;
    }
  }
  return seed;
}

py::dict parameters_of(const Key& key) {
  py::dict values;
  const double* real = key.reals.data();
  for (const ops::Parameter& parameter : key.op->parameters) {
    py::object value = py::none();
    switch (parameter.kind) {
      case ParameterKind::kApproximation:
        value = py::str(key.op->is_variant ? "tanh" : "none");
        break;
      case ParameterKind::kSeed:
        if (key.op->is_variant) value = py::int_(0);
        break;
      case ParameterKind::kAxis:
        if (key.axis != kNoAxis) value = py::int_(key.axis);
        break;
      case ParameterKind::kShape:
        value = as_tuple(key.inputs[1].shape);
        break;
      default:
        if (*real != (parameter.kind == ParameterKind::kLowerBound ? -INFINITY : INFINITY)) {
          value = py::float_(*real);
        }
        ++real;
    }
    values[parameter.name] = value;
  }
  return values;
}

Backend parse_backend(py::handle name) {
  if (name.is_none()) return default_backend;
  for (size_t i = 0; i < std::size(kBackendNames); ++i) {
    if (equals(name, kBackendNames[i])) return static_cast<Backend>(i);
  }
  refuse(PyUnicode_Check(name.ptr()) ? Fault::kValue : Fault::kType,
         "backend must be 'auto', 'onednn', 'simd' or 'cuda', got ", describe(name));
}

void set_default_backend(Backend backend) { default_backend = backend; }

DType parse_dtype(const std::string& name) {
  for (const DType dtype : kDTypes) {
    if (name == name_of(dtype)) return dtype;
  }
  refuse(Fault::kValue, "dtype must be float32, float64, float16 or bfloat16, got ",
         describe(py::str(name)));
}

Dims parse_dims(py::handle values, const char* name) {
  const bool listed = PyTuple_Check(values.ptr()) || PyList_Check(values.ptr());
  const py::tuple items = listed ? py::tuple(py::reinterpret_borrow<py::object>(values))
                                 : py::tuple(py::make_tuple(values));
  if (items.size() > kMaxRank) refuse(Fault::kValue, name, " has more than ", kMaxRank, " axes");
  Dims dims;
  for (const py::handle item : items) dims.push_back(parse_integer(item, name, 0, INT64_MAX));
  return dims;
}

py::tuple as_tuple(const Dims& dims) {
  py::tuple tuple(dims.size());
  for (int i = 0; i < dims.size(); ++i) tuple[i] = dims[i];
  return tuple;
}

}  // namespace dnnact::python
