// A Python array or number, seen as a view.
#pragma once

#include <memory>
#include <optional>

#include "base/element.h"
#include "cache/key.h"
#include "python/dlpack_abi.h"
#include "python/interpreter.h"
#include "runtime/pool.h"

namespace dnnact::python {

struct Array {
  Array() {}  // NOLINT(modernize-use-equals-default): must not zero the view's storage
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() = default;

  View view;
  py::object object;
  py::object library;  // a dnnact._interop.Library; null for NumPy
  const dlpack::Exchange* exchange = nullptr;
  std::shared_ptr<void> lease;  // of memory borrowed through DLPack
  int device = kHost;
  bool is_mask = false;  // set before it is read, to allow bool
  // For programs. The first is set before it is read, and the second before it is allocated.
  bool takes_integers = false;
  std::optional<Element> integers;
  bool writable = false;
  double number = 0;

  // How many of the first Elements it may have.
  int readable_elements() const {
    return takes_integers ? kElementCount : static_cast<int>(Element::kBool) + (is_mask ? 1 : 0);
  }
  explicit operator bool() const { return static_cast<bool>(object); }
};

void read_array(py::handle object, const char* argument, Array& array);

// A new array of the same library and device as `prototype`.
void allocate(const Layout& layout, const Array& prototype, Array& array);

// The NumPy half.
void import_numpy();
bool is_plain_ndarray(py::handle object);
void read_numpy(py::handle object, const char* argument, Array& array);
void allocate_numpy(const Layout& layout, Array& array);

// The DLPack half. `source` is a capsule, or an object whose type has the exchange table.
void read_dlpack(py::handle source, const char* argument, Array& array);
void allocate_dlpack(const Layout& layout, const Array& prototype, Array& array);

[[noreturn]] void refuse_export(const char* argument, const py::error_already_set& error);
[[noreturn]] void refuse_dtype(const char* argument, const Array& array, const std::string& dtype);

}  // namespace dnnact::python
