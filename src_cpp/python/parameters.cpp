#include "python/parameters.h"

#include <cmath>

#include "ops/catalog.h"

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

int64_t parse_choice(py::handle value, const Parameter& parameter) {
  for (size_t i = 0; i < std::size(parameter.choices); ++i) {
    if (equals(value, parameter.choices[i])) return static_cast<int64_t>(i);
  }
  refuse(Fault::kValue, parameter.name, " must be '", parameter.choices[0], "' or '",
         parameter.choices[1], "', got ", describe(value));
}

// What None means for a bound.
double absent_bound(ParameterKind kind) {
  return kind == ParameterKind::kLowerBound ? -INFINITY : INFINITY;
}

Value parse_value(py::handle value, const Parameter& parameter, uint64_t& seed) {
  const char* name = parameter.name;
  switch (parameter.kind) {
    case ParameterKind::kFlag:
      if (!PyBool_Check(value.ptr()) && !call(hook("is_bool"), value).cast<bool>())
        refuse(Fault::kType, name, " must be True or False, got ", describe(value));
      return {PyObject_IsTrue(value.ptr())};
    case ParameterKind::kOptionalReal:
      if (value.is_none()) return {};
      [[fallthrough]];
    case ParameterKind::kReal:
      return {word_of(parse_real(value, name))};
    case ParameterKind::kLowerBound:
    case ParameterKind::kUpperBound:
      return {word_of(value.is_none() ? absent_bound(parameter.kind) : parse_real(value, name))};
    case ParameterKind::kChoice:
      return {parse_choice(value, parameter)};
    case ParameterKind::kSeed:
      if (value.is_none()) return {};
      seed = parse_seed(value);
      return {0};
    case ParameterKind::kOptionalAxis:
      if (value.is_none()) return {};
      [[fallthrough]];
    case ParameterKind::kAxis:
      return {parse_integer(value, name, -INT16_MAX, INT16_MAX)};
    case ParameterKind::kInteger:
      return {parse_integer(value, name, INT64_MIN, INT64_MAX)};
    case ParameterKind::kPadding:
      if (equals(value, "same")) return {};
      if (equals(value, "valid")) return {0};
      if (PyUnicode_Check(value.ptr()))
        refuse(Fault::kValue, name, " must be 'same', 'valid' or integers, got ", describe(value));
      [[fallthrough]];
    case ParameterKind::kSizes:
      if (Dims sizes = parse_dims(value, name); !sizes.empty()) return sizes;
      refuse(Fault::kValue, name, " must not be empty");
    case ParameterKind::kShape:
      break;
  }
  return parse_dims(value, name);
}

py::object as_python(const Value& value, const Parameter& parameter) {
  if (parameter.kind == ParameterKind::kShape || value.size() > 1) return as_tuple(value);
  if (value.empty())
    return parameter.kind == ParameterKind::kPadding ? py::object(py::str("same")) : py::none();
  if (parameter.kind == ParameterKind::kChoice) return py::str(parameter.choices[value[0]]);
  if (parameter.kind == ParameterKind::kFlag) return py::bool_(value[0] != 0);
  if (!parameter.is_real()) return py::int_(value[0]);
  if (real_of(value) == absent_bound(parameter.kind)) return py::none();
  return py::float_(real_of(value));
}

PyObject* positions_by_name() {
  py::dict positions;
  for (const Operation& op : catalog()) {
    positions[py::reinterpret_steal<py::str>(PyUnicode_InternFromString(op.name.c_str()))] =
        &op - catalog().data();
  }
  return positions.release().ptr();
}

}  // namespace

const Operation& find_operation(py::handle name) {
  static PyObject* positions = nullptr;
  if (positions == nullptr) positions = positions_by_name();
  PyObject* position = PyDict_GetItem(positions, name.ptr());
  if (position == nullptr) refuse(Fault::kValue, "unknown operation ", describe(name));
  return catalog()[PyLong_AsLong(position)];
}

uint64_t parse_parameters(py::handle values, Key& key) {
  const std::vector<Parameter>& parameters = key.op().parameters;
  const auto count = static_cast<Py_ssize_t>(parameters.size());
  if (!PyTuple_Check(values.ptr()) || PyTuple_GET_SIZE(values.ptr()) != count) {
    refuse(Fault::kType, "expected ", count, " parameters, got ", describe(values));
  }
  uint64_t seed = 0;
  for (Py_ssize_t i = 0; i < count; ++i)
    key.add_parameter(parse_value(PyTuple_GET_ITEM(values.ptr(), i), parameters[i], seed));
  return seed;
}

py::dict parameters_of(const Request& request) {
  py::dict values;
  for (size_t i = 0; i < request.parameters.size(); ++i) {
    const Parameter& parameter = request.op->parameters[i];
    values[parameter.name] = as_python(request.parameters[i], parameter);
  }
  return values;
}

const char* name_of(ParameterKind kind) {
  constexpr const char* kNames[] = {"real",    "bound", "bound",        "choice",  "seed",
                                    "axis",    "axis",  "shape",        "integer", "sizes",
                                    "padding", "flag",  "optional real"};
  return kNames[static_cast<int>(kind)];
}

Backend parse_backend(py::handle name) {
  if (name.is_none()) return default_backend;
  for (size_t i = 0; i < std::size(kBackendNames); ++i) {
    if (equals(name, kBackendNames[i])) return static_cast<Backend>(i);
  }
  refuse(PyUnicode_Check(name.ptr()) ? Fault::kValue : Fault::kType,
         "backend must be 'auto', 'onednn', 'simd' or 'cuda', got ", describe(name),
         call(hook("suggest_backend"), name).cast<std::string>());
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
  if (!PyTuple_Check(values.ptr()) && !PyList_Check(values.ptr()))
    return {parse_integer(values, name, 0, INT64_MAX)};
  const py::tuple items(py::reinterpret_borrow<py::object>(values));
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
