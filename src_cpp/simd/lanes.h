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

template <int kGap = kLanes / 2>
DNNACT_FN Real sum_of_lanes(Reg x) {
  if constexpr (kGap == 0) {
    return x[0];
  } else {
    return sum_of_lanes<kGap / 2>(x + swap_lanes<kGap>(x, EachLane{}));
  }
}

template <int... L>
DNNACT_FN Flags lanes_below(Integer count, std::integer_sequence<int, L...> /*lanes*/) {
  return Flags{L...} < count;
}

}  // namespace
}  // namespace dnnact::simd
