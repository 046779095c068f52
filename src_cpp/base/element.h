// The dtypes of a program's values. Operations take only the floats among them, and bool masks.
#pragma once

#include <iterator>

#include "base/view.h"

namespace dnnact {

// It begins as DType does.
enum class Element : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kUInt16,
  kInt32,
  kUInt32,
  kInt64,
  kUInt64,
};

constexpr const char* kElementNames[] = {"float32", "float64", "float16", "bfloat16", "bool",
                                         "int8",    "uint8",   "int16",   "uint16",   "int32",
                                         "uint32",  "int64",   "uint64"};
constexpr int kElementCount = std::size(kElementNames);

constexpr const char* name_of(Element element) { return kElementNames[static_cast<int>(element)]; }
constexpr bool is_float(Element element) { return element < Element::kBool; }
constexpr bool is_integer(Element element) { return element > Element::kBool; }
constexpr Element element_of(DType dtype) { return static_cast<Element>(dtype); }

// A view of integers has the DType of their size, so that what concerns only layouts works on it.
constexpr DType carrier_of(Element element) {
  constexpr DType kBySize[] = {DType::kBool, DType::kFloat16, DType::kFloat32, DType::kFloat64};
  if (!is_integer(element)) return static_cast<DType>(element);
  return kBySize[(static_cast<int>(element) - static_cast<int>(Element::kInt8)) / 2];
}

constexpr int64_t size_of(Element element) { return size_of(carrier_of(element)); }

// A view of any of them.
struct TypedView : View {
  Element element = Element::kFloat32;
};

}  // namespace dnnact
