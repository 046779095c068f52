// Transposes a matrix of the compute type, a square of registers at a time.
#pragma once

#include "simd/lanes.h"

namespace dnnact::elementwise {
namespace {

using namespace simd;

// Swaps the two off-diagonal quarters of every square of 2 * kGap lanes and registers.
template <int kGap, int... L>
DNNACT_FN void swap_quarters(Reg (&square)[kLanes], std::integer_sequence<int, L...> /*lanes*/) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kGap) != 0) continue;
    const Reg upper = square[i];
    const Reg lower = square[i + kGap];
    square[i] = shuffle<((L & kGap) != 0 ? L - kGap + kLanes : L)...>(upper, lower);
    square[i + kGap] = shuffle<((L & kGap) != 0 ? L + kLanes : L + kGap)...>(upper, lower);
  }
}

// Any order of the gaps will do. The right one lets the compiler drop the most shuffles of
// registers that are never stored, or never loaded.
template <bool kWidestFirst, int kStep = 1>
DNNACT_FN void transpose_square(Reg (&square)[kLanes]) {
  swap_quarters<(kWidestFirst ? kLanes / 2 / kStep : kStep)>(square, EachLane{});
  if constexpr (2 * kStep < kLanes) transpose_square<kWidestFirst, 2 * kStep>(square);
}

// In squares of which at most kRows rows and kColumns columns are there.
template <int kRows, int kColumns>
void transpose_up_to(const char* from, int64_t from_stride, char* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t width = columns - column < kLanes ? columns - column : kLanes;
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t height = rows - row < kLanes ? rows - row : kLanes;
      const char* source = from + row * from_stride + column * sizeof(Real);
      char* target = to + column * to_stride + row * sizeof(Real);
      Reg square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        square[i] =
            i < kRows && usually(i < height) ? load_first(source + i * from_stride, width) : Reg{};
      transpose_square<kColumns <= kRows>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kColumns; ++i) {
        if (usually(i < width)) store_first(target + i * to_stride, square[i], height);
      }
    }
  }
}

void transpose(const char* from, int64_t from_stride, char* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  constexpr int kHalf = kLanes / 2;
  constexpr int kQuarter = (kLanes + 2) / 4;
  const auto chosen = columns <= kQuarter ? transpose_up_to<kLanes, kQuarter>
                      : rows <= kQuarter  ? transpose_up_to<kQuarter, kLanes>
                      : columns <= kHalf  ? transpose_up_to<kLanes, kHalf>
                      : rows <= kHalf     ? transpose_up_to<kHalf, kLanes>
                                          : transpose_up_to<kLanes, kLanes>;
  chosen(from, from_stride, to, to_stride, rows, columns);
}

}  // namespace
}  // namespace dnnact::elementwise
