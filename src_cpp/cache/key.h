// What chooses a cache entry: never a value, an address or a thread.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "base/view.h"
#include "cache/operation.h"

namespace dnnact {

enum class Backend : uint8_t { kAuto, kOneDnn, kSimd, kCuda };
constexpr const char* kBackendNames[] = {"auto", "onednn", "simd", "cuda"};
constexpr const char* name_of(Backend backend) { return kBackendNames[static_cast<int>(backend)]; }

constexpr int kHost = -1;  // otherwise a device is a CUDA ordinal

// A parameter's value: a real's bits, an integer, a shape, or no word for None. A seed is one 0.
using Value = Dims;

inline int64_t word_of(double real) {
  int64_t word = 0;
  std::memcpy(&word, &real, sizeof word);
  return word;
}

inline double real_of(const Value& value) {
  double real = 0;
  std::memcpy(&real, &value[0], sizeof real);
  return real;
}

// What a packed weight holds: its exact values, or those of a lower precision.
enum class Packing : uint8_t { kNone, kExact, kBFloat16, kInt8 };
constexpr const char* kPackingNames[] = {"", "packed", "bfloat16", "int8"};
constexpr const char* name_of(Packing packing) { return kPackingNames[static_cast<int>(packing)]; }

struct InputSpec {
  bool is_packed() const { return packing != Packing::kNone; }

  DType dtype = DType::kFloat32;
  bool is_present = true;
  bool is_number = false;
  Packing packing = Packing::kNone;
  Dims shape;
  // Not the strides: a slice and the dense result made from it must share an entry, or
  // from_output would miss.
  Dims order;
};

// A key, unpacked.
struct Request {
  const Operation* op;
  Backend backend;
  int device;
  std::vector<Value> parameters;
  std::vector<InputSpec> inputs;
  // Only a program asks for another than the one that the inputs give.
  std::optional<DType> result_dtype;
};

// The parts of a key that the report tells apart.
constexpr const char* kKeyFields[] = {"operation", "params",  "dtype", "shape",
                                      "layout",    "backend", "device"};
using FieldHashes = std::array<uint64_t, std::size(kKeyFields)>;
FieldHashes field_hashes(const Request& request);

// An operation and a run of words, compared whole. Its parameters are added first, and then its
// inputs, each in the operation's order.
class Key {
 public:
  explicit Key(const Operation& op) : op_(&op), words_{0, kHost, kNoDType} {}

  void set_backend(Backend backend) { words_[0] = static_cast<int64_t>(backend); }
  void set_device(int device) { words_[1] = device; }
  void set_result_dtype(DType dtype) { words_[2] = static_cast<int64_t>(dtype); }
  void add_parameter(const Value& value) { add_list(value); }
  void add_input(const View& view, Packing packing);
  void add_absent_input();

  const Operation& op() const { return *op_; }
  Request unpack() const;
  uint64_t hash() const;
  bool operator==(const Key& other) const { return op_ == other.op_ && words_ == other.words_; }

 private:
  static constexpr int64_t kNoDType = -1;

  void add_list(const Dims& list);

  const Operation* op_;
  SmallVector<int64_t, 32> words_;
};

}  // namespace dnnact
