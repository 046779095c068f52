// Work across the lanes of a register.
#pragma once

#include <utility>

#include "simd/registers.h"

namespace dnnact::simd {
namespace {

template <int... kLane>
DNNACT_FN Reg shuffle(Reg a, Reg b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, Flags{kLane...});
#endif
}

using EachLane = std::make_integer_sequence<int, kLanes>;

template <int kGap, int... L>
DNNACT_FN Reg swap_lanes(Reg x, std::integer_sequence<int, L...> /*lanes*/) {
  return shuffle<(L ^ kGap)...>(x, x);
}

// Adds lanes kGap apart: a's sums go to the lanes without that bit, b's to those with it.
template <int kGap, int... L>
DNNACT_FN Reg add_across(Reg a, Reg b, std::integer_sequence<int, L...> /*lanes*/) {
  const Reg crossed = shuffle<((L & kGap) != 0 ? L : L + kLanes)...>(a, b);
  return shuffle<((L & kGap) != 0 ? L + kLanes : L)...>(a, b) +
         swap_lanes<kGap>(crossed, EachLane{});
}

// Lane i of the result is the sum of the lanes of row(first + i).
template <int kRows, class Row>
DNNACT_FN Reg sum_each(const Row& row, int64_t first) {
  if constexpr (kRows == 1) {
    return row(first);
  } else {
    return add_across<kRows / 2>(sum_each<kRows / 2>(row, first),
                                 sum_each<kRows / 2>(row, first + kRows / 2), EachLane{});
  }
}

// Combines all the lanes, into each of them.
template <int kGap = kLanes / 2, class Register, class Combine>
DNNACT_FN Register across_lanes(Register x, const Combine& combine) {
  if constexpr (kGap == 0) {
    return x;
  } else {
    return across_lanes<kGap / 2>(combine(x, (Register)swap_lanes<kGap>((Reg)x, EachLane{})),
                                  combine);
  }
}

DNNACT_FN Real sum_of_lanes(Reg x) {
  return across_lanes(x, [](Reg a, Reg b) DNNACT_INLINE { return a + b; })[0];
}

template <int... L>
DNNACT_FN Flags lanes_below(Integer count, std::integer_sequence<int, L...> /*lanes*/) {
  return Flags{L...} < count;
}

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

}  // namespace
}  // namespace dnnact::simd
