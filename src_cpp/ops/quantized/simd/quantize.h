// A row of floats becomes integers within ±127 and a scale. A Hadamard rotation first spreads its
// outliers, so that they do not use up the range (the idea is QuaRot's, Ashkboos et al. 2024).
#pragma once

#include <cfloat>

#include "ops/quantized/simd/kernel_set.h"
#include "simd/lanes.h"
#include "simd/storage.h"

namespace dnnact::quantized {
namespace {

using namespace simd;

constexpr int kRegistersRotated = kRotated / kLanes;

// The signs, over kRotated so that no sum overflows.
struct Factors {
  constexpr Factors() {
    for (int i = 0; i < kRotated; ++i)
      values[i] = ((kSigns >> i & 1) != 0 ? -1.0F : 1.0F) / kRotated;
  }
  alignas(64) float values[kRotated]{};
};
constexpr Factors kFactors;

template <int kGap, int... L>
DNNACT_FN Reg butterfly(Reg x, std::integer_sequence<int, L...> lanes) {
  return multiply_add(x, Reg{((L & kGap) != 0 ? -1.0F : 1.0F)...}, swap_lanes<kGap>(x, lanes));
}

// The gaps go from 1 to 32 at any register width, so each sum is rounded alike.
template <int kGap = 1>
DNNACT_FN void rotate(Reg (&x)[kRegistersRotated]) {
  if constexpr (kGap < kRotated) {
#pragma GCC unroll 16
    for (int i = 0; i < kRegistersRotated; ++i) {
      if constexpr (kGap < kLanes) {
        x[i] = butterfly<kGap>(x[i], EachLane{});
      } else if ((i & kGap / kLanes) == 0) {
        const Reg other = x[i + kGap / kLanes];
        x[i + kGap / kLanes] = x[i] - other;
        x[i] += other;
      }
    }
    rotate<2 * kGap>(x);
  }
}

DNNACT_FN Flags higher(Flags a, Flags b) { return a > b ? a : b; }

// Returns the largest size. Compared as integers, a NaN is the largest of all.
template <class Stored, Reg (*kWiden)(Stored)>
float rotate_row(const char* row, int64_t depth, float* to) {
  constexpr int64_t kItemBytes = sizeof(Stored) / kLanes;
  alignas(64) char last[kRotated * kItemBytes];
  Flags largest{};
  for (int64_t k = 0; k < depth; k += kRotated) {
    const char* from = row + k * kItemBytes;
    if (rarely(k + kRotated > depth)) {
      __builtin_memset(last, 0, sizeof last);
      from = static_cast<char*>(__builtin_memcpy(last, from, (depth - k) * kItemBytes));
    }
    prefetch<kRotated * kItemBytes>(from + 2048);
    Reg x[kRegistersRotated];
#pragma GCC unroll 16
    for (int i = 0; i < kRegistersRotated; ++i)
      x[i] = kWiden(load<Stored>(from + i * sizeof(Stored))) * load(kFactors.values + i * kLanes);
    rotate(x);
#pragma GCC unroll 16
    for (int i = 0; i < kRegistersRotated; ++i) {
      store(to + k + i * kLanes, x[i]);
      largest = higher(largest, (Flags)x[i] & 0x7fffffff);
    }
  }
  const Integer bits = across_lanes(largest, higher)[0];
  return load<float>(&bits);
}

RowFacts quantize(const char* row, DType dtype, int64_t depth, float* room, int8_t* values) {
  const float largest = dtype == DType::kFloat32 ? rotate_row<Reg, unchanged>(row, depth, room)
                        : dtype == DType::kFloat16
                            ? rotate_row<Halves, from_float16>(row, depth, room)
                            : rotate_row<Halves, from_bfloat16>(row, depth, room);
  const int64_t padded = (depth + kRotated - 1) / kRotated * kRotated;
  if (largest == 0 || !(largest <= FLT_MAX)) {
    __builtin_memset(values, 0, padded);
    return {largest == 0 ? 0 : __builtin_nanf(""), 0};
  }
  const float scale = largest / 127 > FLT_MIN ? largest / 127 : FLT_MIN;
  const Reg inverse = broadcast(1 / scale);
  Flags sum{};
  for (int64_t k = 0; k < padded; k += kRegisterBytes) {
    Flags integers[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      integers[i] = nearest_integers(load(room + k + i * kLanes) * inverse);
      sum += integers[i];
    }
    store(values + k, to_bytes(integers));
  }
  return {scale, across_lanes(sum, [](Flags a, Flags b) DNNACT_INLINE { return a + b; })[0]};
}

}  // namespace
}  // namespace dnnact::quantized
