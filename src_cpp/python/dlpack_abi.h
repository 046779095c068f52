// The binary layout of DLPack 1.x, as far as dnnact uses it.
#pragma once

#include <cstdint>

namespace dnnact::dlpack {

constexpr int32_t kCpu = 1;
constexpr int32_t kCuda = 2;
constexpr int32_t kCudaPinned = 3;
constexpr int32_t kCudaManaged = 13;

constexpr uint8_t kFloatCode = 2;
constexpr uint8_t kBfloatCode = 4;
constexpr uint8_t kBoolCode = 6;

constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // in elements; null means C order
  uint64_t byte_offset;
};

// In a capsule named "dltensor".
struct Legacy {
  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

// In a capsule named "dltensor_versioned".
struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// In a type's __dlpack_c_exchange_api__. The functions return 0, or set a Python error.
struct Exchange {
  uint32_t major;
  uint32_t minor;
  void* older;
  void* allocate;
  int (*export_tensor)(void* object, Versioned** tensor);
  int (*import_tensor)(Versioned* tensor, void** object);
};

}  // namespace dnnact::dlpack
