#include "python/torch.h"

#include "base/fixed_array.h"
#include "ops/fingerprint.h"

namespace dnnact::python {
namespace {

py::object ask(py::handle object, PyObject* method) {
  PyObject* answer =
      surviving_exit([&] { return PyObject_CallMethodNoArgs(object.ptr(), method); });
  if (answer == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(answer);
}

// Null if it has none.
py::object copies_on(py::handle weight) {
  static PyObject* const attributes = PyUnicode_InternFromString("__dict__");
  static PyObject* const name = PyUnicode_InternFromString("_dnnact_derived");
  const py::object all = py::getattr(weight, attributes);
  PyObject* copies = PyDict_GetItem(all.ptr(), name);
  return py::reinterpret_borrow<py::object>(copies != nullptr && PyDict_Check(copies) ? copies
                                                                                      : nullptr);
}

// Versions miss a write through `.data`, shared memory or an inference tensor. The fingerprint has
// the whole of a vector, and enough of a weight to show a write to all of its rows.
void append_stamp(const Array& tensor, std::string& stamp) {
  static PyObject* const is_inference = PyUnicode_InternFromString("is_inference");
  static PyObject* const counter = PyUnicode_InternFromString("_version");
  if (tensor.device != kHost) refuse(Fault::kUnsupported, "weight must be on the CPU");
  append_fingerprint(tensor.view, stamp);
  if (ask(tensor.object, is_inference).ptr() == Py_True) return;
  const auto version = py::getattr(tensor.object, counter).cast<int64_t>();
  stamp.append(reinterpret_cast<const char*>(&version), sizeof version);
}

py::object derived_from(py::handle use, const py::tuple& tensors, py::handle store) {
  const FixedArray<Array, 4> arrays(static_cast<int>(tensors.size()));
  Sources sources;
  for (int i = 0; i < arrays.size(); ++i) {
    if (!tensors[i].is_none()) read_array(tensors[i], "weight", arrays[i]);
    sources.push_back(arrays[i] ? &arrays[i] : nullptr);
  }
  return derived(use, sources, store);
}

}  // namespace

bool lends_itself(py::handle library, py::handle object) {
  static PyObject* const types = PyUnicode_InternFromString("exchanged_types");
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  static PyObject* const storage_offset = PyUnicode_InternFromString("storage_offset");
  return PySequence_Contains(py::getattr(library, types).ptr(),
                             py::type::handle_of(object).ptr()) == 1 &&
         ask(object, is_neg).ptr() == Py_False &&
         PyObject_Not(ask(object, storage_offset).ptr()) == 1;
}

py::object derived(py::handle use, const Sources& sources, py::handle store) {
  if (sources.empty() || sources[0] == nullptr) refuse(Fault::kValue, "the weight is missing");
  std::string stamp;
  stamp.reserve(size_t{8} << 10);
  for (const Array* source : sources) {
    if (source != nullptr) append_stamp(*source, stamp);
  }
  // One weight may go with several batch norms, or with several other weights.
  uintptr_t others = 0;
  for (int i = 1; i < sources.size(); ++i)
    others = 31 * others + (sources[i] ? reinterpret_cast<uintptr_t>(sources[i]->object.ptr()) : 0);
  const py::tuple key = py::make_tuple(use, others);
  const py::object copies = copies_on(sources[0]->object);
  if (PyObject* found = copies ? PyDict_GetItem(copies.ptr(), key.ptr()) : nullptr) {
    const py::tuple entry(py::reinterpret_borrow<py::object>(found));
    if (std::string_view(py::bytes(py::object(entry[0]))) == stamp) return entry[1];
  }
  py::tuple tensors(sources.size());
  for (int i = 0; i < sources.size(); ++i)
    tensors[i] = sources[i] != nullptr ? sources[i]->object : py::none();
  return call(store, key, py::bytes(stamp), tensors);
}

void bind_frozen(py::module_& module) { module.def("derived", derived_from); }

}  // namespace dnnact::python
