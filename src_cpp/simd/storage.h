// How each dtype moves between memory and registers.
#pragma once

#include "base/dtype.h"
#include "simd/vec.h"

namespace dnnact::simd {
namespace {

// `Packed` is one register's worth in memory.
template <class Packed, Reg (*kWiden)(Packed), Packed (*kNarrow)(Reg)>
struct Storage {
  static constexpr int64_t kBytes = sizeof(Packed);
  static constexpr int64_t kItemBytes = kBytes / kLanes;
  static constexpr bool kNeedsQuietNan = false;

  template <class V = Vec>
  static DNNACT_FN V read(const char* from) {
    return V::template read<Packed, kWiden>(from);
  }
  template <class V>
  static DNNACT_FN void write(char* to, V value, bool streaming = false) {
    value.template write<Packed, kNarrow>(to, streaming);
  }
};

DNNACT_FN Reg unchanged(Reg x) { return x; }

// The compute type.
using Plain = Storage<Reg, unchanged, unchanged>;
constexpr int64_t kRealBytes = sizeof(Real);

#if DNNACT_LANE_BITS == 32
using Float16 = Storage<Halves, from_float16, to_float16>;

struct BFloat16 : Storage<Halves, from_bfloat16, to_bfloat16> {
#if DNNACT_REGISTER_BYTES == 32
  static constexpr bool kNeedsQuietNan = true;  // see to_bfloat16_pair

  // Hiding the address keeps GCC from sharing these loads with float16's, and so from splitting
  // each from its broadcast.
  template <class V = Vec>
  static DNNACT_FN V read(const char* from) {
    asm("" : "+r"(from));
    return Storage::read<V>(from);
  }
  using Storage::write;
  static DNNACT_FN void write(char* to, Vec value, bool streaming) {
    const VecOf<0, 1> packed(to_bfloat16_pair(value.r[0], value.r[1]),
                             to_bfloat16_pair(value.r[2], value.r[3]));
    Plain::write(to, packed, streaming);
  }
#endif
};
#endif

// Calls `use` with the storage of `dtype`.
template <class Use>
DNNACT_FN auto with_storage([[maybe_unused]] DType dtype, const Use& use) {
#if DNNACT_LANE_BITS == 32
  if (rarely(dtype != DType::kFloat32))
    return dtype == DType::kFloat16 ? use(Float16{}) : use(BFloat16{});
#endif
  return use(Plain{});
}

}  // namespace
}  // namespace dnnact::simd
