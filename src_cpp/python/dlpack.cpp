// Arrays of other libraries, in both directions.
#include "python/array.h"

namespace dnnact::python {
namespace {

constexpr const char* kLegacyName = "dltensor";
constexpr const char* kVersionedName = "dltensor_versioned";

template <class Managed>
const dlpack::Tensor& lease(Managed* managed, Array& array) {
  array.lease = std::shared_ptr<Managed>(managed, [](Managed* borrowed) {
    if (borrowed->deleter != nullptr) surviving_exit([&] { borrowed->deleter(borrowed); });
  });
  array.writable = true;
  return managed->tensor;
}

const dlpack::Tensor& lease_versioned(dlpack::Versioned* managed, const char* argument,
                                      Array& array) {
  const dlpack::Tensor& tensor = lease(managed, array);
  if (managed->major != 1) {
    refuse(Fault::kUnsupported, argument, " uses DLPack ", managed->major, ", and dnnact reads 1");
  }
  array.writable = (managed->flags & (dlpack::kReadOnlyFlag | dlpack::kCopiedFlag)) == 0;
  return tensor;
}

// Renaming the capsule tells it that the deleter is now ours to call.
template <class Managed>
Managed* consume(py::handle capsule, const char* name, const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used_name);
  return managed;
}

const dlpack::Exchange* exchange_of(py::handle object) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object table = py::getattr(py::type::handle_of(object), attribute, py::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* exchange = static_cast<const dlpack::Exchange*>(
      PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  return exchange->major == 1 ? exchange : nullptr;
}

const dlpack::Tensor& borrow(py::handle source, const char* argument, Array& array) {
  if (auto* managed =
          consume<dlpack::Versioned>(source, kVersionedName, "used_dltensor_versioned")) {
    return lease_versioned(managed, argument, array);
  }
  if (auto* managed = consume<dlpack::Legacy>(source, kLegacyName, "used_dltensor")) {
    return lease(managed, array);
  }
  array.exchange = exchange_of(source);
  if (array.exchange == nullptr) {
    refuse(Fault::kType, argument, ": __dlpack__ returned ", describe(source),
           ", not an unused DLPack capsule");
  }
  dlpack::Versioned* managed = nullptr;
  if (array.exchange->export_tensor(source.ptr(), &managed) != 0) {
    refuse_export(argument, py::error_already_set());
  }
  return lease_versioned(managed, argument, array);
}

uint8_t code_of(Element element) {
  constexpr uint8_t kSignedCode = 0;
  constexpr uint8_t kUnsignedCode = 1;
  if (is_integer(element)) return name_of(element)[0] == 'u' ? kUnsignedCode : kSignedCode;
  if (element == Element::kBool) return dlpack::kBoolCode;
  return element == Element::kBFloat16 ? dlpack::kBfloatCode : dlpack::kFloatCode;
}

Element element_of(const dlpack::Tensor& tensor, const char* argument, const Array& array) {
  for (int i = 0; i < array.readable_elements(); ++i) {
    const auto element = static_cast<Element>(i);
    if (tensor.code == code_of(element) && tensor.bits == 8 * size_of(element) && tensor.lanes == 1)
      return element;
  }
  constexpr const char* kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  const std::string bits = std::to_string(tensor.bits);
  std::string name = tensor.code < std::size(kKinds)    ? kKinds[tensor.code] + bits
                     : tensor.code == dlpack::kBoolCode ? "bool"
                                                        : "float" + bits;
  if (tensor.lanes != 1) name += 'x' + std::to_string(tensor.lanes);
  refuse_dtype(argument, array, name);
}

int device_of(const dlpack::Tensor& tensor, const char* argument) {
  if (tensor.device_type == dlpack::kCpu || tensor.device_type == dlpack::kCudaPinned) return kHost;
  const bool is_cuda =
      tensor.device_type == dlpack::kCuda || tensor.device_type == dlpack::kCudaManaged;
  if (is_cuda && tensor.device_id >= 0) return tensor.device_id;
  refuse(Fault::kUnsupported, argument, " is on DLPack device (", tensor.device_type, ", ",
         tensor.device_id, "), which is neither the CPU nor CUDA");
}

// Some CuPy releases divide a stride in bytes by the item's size as if both were unsigned.
int64_t signed_stride(int64_t stride, DType dtype) {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(stride, size_of(dtype), &bytes)) return stride;
  return static_cast<int64_t>(bytes) / size_of(dtype);
}

// A pooled buffer, lent to another library.
struct Loan {
  Loan(const Layout& layout, Element element)
      : buffer(element_count(layout.shape) * size_of(element)),
        shape(layout.shape),
        strides(layout.strides) {
    for (int64_t& stride : strides) stride /= size_of(layout.dtype);
    const dlpack::Tensor tensor{buffer.data(),
                                dlpack::kCpu,
                                0,
                                shape.size(),
                                code_of(element),
                                static_cast<uint8_t>(8 * size_of(layout.dtype)),
                                1,
                                shape.begin(),
                                strides.begin(),
                                0};
    legacy = {tensor, this, [](dlpack::Legacy* self) { delete static_cast<Loan*>(self->context); }};
    versioned = {1,    0,
                 this, [](dlpack::Versioned* self) { delete static_cast<Loan*>(self->context); },
                 0,    tensor};
  }

  pool::Buffer buffer;
  Dims shape;
  Dims strides;
  dlpack::Legacy legacy{};
  dlpack::Versioned versioned{};
};

template <class Managed, const char* const& kName>
py::object wrap(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kName) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kName));
    unused->deleter(unused);
  });
  if (capsule == nullptr) {
    managed->deleter(managed);
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(capsule);
}

}  // namespace

void read_dlpack(py::handle source, const char* argument, Array& array) {
  const dlpack::Tensor& tensor = borrow(source, argument, array);
  const auto malformed = [argument](const char* what) {
    refuse(Fault::kValue, argument, " is a malformed DLPack tensor: ", what);
  };
  View& view = array.view;
  const Element element = element_of(tensor, argument, array);
  view.dtype = carrier_of(element);
  if (is_integer(element)) array.integers = element;
  array.device = device_of(tensor, argument);
  if (tensor.rank < 0 || tensor.rank > kMaxRank) malformed("its rank is not between 0 and 64");
  if (tensor.rank > 0 && tensor.shape == nullptr) malformed("it has no shape");
  view.shape.assign(tensor.shape, tensor.shape + tensor.rank);
  for (const int64_t size : view.shape) {
    if (size < 0) malformed("a length is negative");
  }
  const bool empty = element_count(view.shape) == 0;
  if (tensor.data == nullptr && !empty) malformed("it has no memory");
  view.data = empty ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (tensor.strides == nullptr || empty) {
    view.strides = dense_layout(view.dtype, view.shape, {}).strides;
    return;
  }
  constexpr int64_t kFarthest = int64_t{1} << 52;
  for (int i = 0; i < tensor.rank; ++i) {
    const int64_t stride = view.shape[i] == 1 ? 0 : signed_stride(tensor.strides[i], view.dtype);
    const int64_t most = kFarthest / view.shape[i];
    if (stride > most || stride < -most) malformed("a stride is out of range");
    view.strides.push_back(stride * size_of(view.dtype));
  }
}

void allocate_dlpack(const Layout& layout, const Array& prototype, Array& array) {
  auto loan =
      std::make_unique<Loan>(layout, array.integers.value_or(dnnact::element_of(layout.dtype)));
  static_cast<Layout&>(array.view) = layout;
  array.view.data = loan->buffer.data();
  array.library = prototype.library;
  if (prototype.exchange == nullptr) {
    // The library adopts the capsule once it is filled, since it may copy or freeze the memory.
    array.object = prototype.library.attr("adopts_versioned").cast<bool>()
                       ? wrap<dlpack::Versioned, kVersionedName>(&loan.release()->versioned)
                       : wrap<dlpack::Legacy, kLegacyName>(&loan.release()->legacy);
    return;
  }
  void* object = nullptr;
  if (prototype.exchange->import_tensor(&loan.release()->versioned, &object) != 0) {
    throw py::error_already_set();
  }
  array.object = py::reinterpret_steal<py::object>(static_cast<PyObject*>(object));
}

}  // namespace dnnact::python
