// How each Format is read and multiplied.
#pragma once

#include "ops/linear/simd/kernel_set.h"
#include "simd/outer_product.h"
#include "simd/tiles.h"

namespace dnnact::linear {
namespace {

using namespace simd;

#if DNNACT_LANE_BITS == 32
using Float16Format = Widened<Halves, from_float16>;
using BFloat16Format = Widened<Halves, from_bfloat16>;
#endif

#if DNNACT_LANE_BITS == 32 && DNNACT_REGISTER_BYTES == 64
#define DNNACT_HAS_PAIRS 1

// Pairs that lie side by side already.
struct PackedPairs : PlainFormat {
  static DNNACT_FN Reg repeat(const char* from) { return (Reg)(load<Natural>(from) + Bits{}); }
  // In assembly, since the rest of this object must run where the instruction is missing.
  static DNNACT_FN Reg accumulate(Reg a, Reg b, Reg sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

struct PairsFormat : PackedPairs {
  static constexpr int64_t kPerLane = 2;
  static constexpr int64_t kItemBytes = 2;

  static DNNACT_FN Reg across(const char* from, int64_t stride) {
    const auto first = (Bits)_mm512_cvtepu16_epi32(load<__m256i>(from));
    return (Reg)(first | to_upper_halves(load<Halves>(from + stride)));
  }
};
#endif

}  // namespace
}  // namespace dnnact::linear
