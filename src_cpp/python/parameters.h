// Between a key and the Python values of an operation's name, parameters and backend.
#pragma once

#include "cache/key.h"
#include "python/interpreter.h"

namespace dnnact::python {

const Operation& find_operation(py::handle name);

// Adds the key's parameters. Returns the seed, which is no part of a key.
uint64_t parse_parameters(py::handle values, Key& key);
// Values that parse to the same key.
py::dict parameters_of(const Request& request);
const char* name_of(ParameterKind kind);
using dnnact::name_of;

// None gives the process's setting.
Backend parse_backend(py::handle name);
void set_default_backend(Backend backend);

DType parse_dtype(const std::string& name);
Dims parse_dims(py::handle values, const char* name);
py::tuple as_tuple(const Dims& dims);

}  // namespace dnnact::python
