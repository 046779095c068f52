#pragma once

#include <cstdint>

namespace dnnact {

// Only a mask may be kBool.
enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16, kBool };

constexpr DType kDTypes[] = {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16};

constexpr const char* name_of(DType dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "float16", "bfloat16", "bool"};
  return kNames[static_cast<int>(dtype)];
}

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::kFloat32) return 4;
  if (dtype == DType::kBool) return 1;
  return dtype == DType::kFloat64 ? 8 : 2;
}

constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  return a == DType::kFloat64 || b == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

constexpr DType compute_type(DType dtype) { return promote(dtype, DType::kFloat32); }

}  // namespace dnnact
