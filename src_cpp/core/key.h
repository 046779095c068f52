// What chooses a cache entry: never a value, an address or a thread.
#pragma once

#include <array>
#include <cstdint>

#include "core/catalog.h"
#include "core/view.h"

namespace dnnact {

enum class Backend : uint8_t { kAuto, kOneDnn, kSimd, kCuda };
constexpr const char* kBackendNames[] = {"auto", "onednn", "simd", "cuda"};

constexpr int kHost = -1;  // otherwise a device is a CUDA ordinal
constexpr int kNoAxis = INT32_MIN;

struct InputKey {
  DType dtype = DType::kFloat32;
  bool weak = false;  // a Python number
  Dims shape;
  // Not the strides: a slice and the dense result made from it must share an entry, or
  // from_output would miss.
  Dims order;
};

// The parts of a key that the report tells apart.
constexpr const char* kKeyFields[] = {"operation", "params",  "dtype", "shape",
                                      "layout",    "backend", "device"};
using FieldHashes = std::array<uint64_t, std::size(kKeyFields)>;

struct Key {
  const Operation* op = nullptr;
  Reals reals{};
  int axis = kNoAxis;
  InputKey inputs[2];  // sum_to_shape keeps its target shape in the second
  Backend backend = Backend::kAuto;
  int device = kHost;

  FieldHashes field_hashes() const;
  uint64_t hash() const;
  bool operator==(const Key& other) const;
};

}  // namespace dnnact
