// A tile of a matrix product, held in registers: each element of A is repeated over a strip of B's
// columns.
#pragma once

#include "simd/dot_sums.h"
#include "simd/storage.h"

namespace dnnact::simd {
namespace {

#if DNNACT_REGISTER_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisterCount = 32;
#else
constexpr int kRegisterCount = 16;
#endif

// The largest tile that the registers hold.
constexpr int kStripRegisters = kRegisterCount == 32 ? 4 : 2;
constexpr int kOuterRows = kHasFma ? 6 : 4;
constexpr int64_t kStrip = kStripRegisters * kLanes;

// A format: how B is read and multiplied.
template <class Stored, Reg (*kWiden)(Stored)>
struct Widened {
  using Raw = Stored;
  // The elements along the depth that one lane multiplies at once.
  static constexpr int64_t kPerLane = 1;
  static constexpr int64_t kItemBytes = sizeof(Raw) / kLanes;

  static DNNACT_FN Reg widen(Raw raw) { return kWiden(raw); }
  // A register's worth of columns.
  static DNNACT_FN Reg across(const char* from, int64_t /*stride*/) {
    return kWiden(load<Raw>(from));
  }
  static DNNACT_FN Reg repeat(const char* from) { return broadcast(load<Real>(from)); }
  static DNNACT_FN Reg accumulate(Reg a, Reg b, Reg sum) { return multiply_add(a, b, sum); }
};

using PlainFormat = Widened<Reg, unchanged>;

template <int kRows, int kWidth>
struct OuterProduct {
  // Calls use(sum, row, register of the row).
  template <class Use>
  DNNACT_FN void each(const Use& use) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) use(sums[row][j], row, j);
    }
  }

  // Calls also(B's registers) in each step.
  template <class F, class Also>
  DNNACT_FN void add(const char* a, int64_t a_stride, int64_t a_step, const char* b,
                     int64_t b_stride, int64_t steps, Also also) {
    for (; steps > 0; --steps, a += a_step, b += F::kPerLane * b_stride) {
      Reg columns[kWidth];
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j)
        columns[j] = in_register(F::across(b + j * kLanes * F::kItemBytes, b_stride));
      also(columns);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Reg repeated = in_register(F::repeat(a + row * a_stride));
#pragma GCC unroll 4
        for (int j = 0; j < kWidth; ++j)
          sums[row][j] = F::accumulate(repeated, columns[j], sums[row][j]);
      }
    }
  }

  Reg sums[kRows][kWidth] = {};
};

}  // namespace
}  // namespace dnnact::simd
