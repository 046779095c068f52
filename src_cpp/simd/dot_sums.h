// The sums of many registers' lanes at once, at three instructions a register.
#pragma once

#include "simd/lanes.h"

namespace dnnact::simd {
namespace {

// Keeps the compiler from loading a value again for each of its uses.
DNNACT_FN Reg in_register(Reg x) {
#ifdef __x86_64__
  asm("" : "+v"(x));
#endif
  return x;
}

constexpr int kLanesIn128 = 16 / sizeof(Real);

// Takes a's and then b's groups of kGroup lanes, within each span of kSpan lanes, and adds
// neighbouring groups.
template <int kGroup, int kSpan, int... L>
DNNACT_FN Reg add_neighbours(Reg a, Reg b, std::integer_sequence<int, L...> /*lanes*/) {
  constexpr auto even = [](int lane) {
    const int place = lane % kSpan / kGroup * 2 * kGroup + lane % kGroup;
    return lane / kSpan * kSpan +
           (place < kSpan ? place : place - kSpan + static_cast<int>(kLanes));
  };
  return shuffle<even(L)...>(a, b) + shuffle<(even(L) + kGroup)...>(a, b);
}

// Lane i is the sum of registers[kFirst + i]'s lanes, once kWidth is all of them. Shuffles within
// 128 bits are the cheapest, so those come first.
template <int kFirst, int kWidth, int kCount>
DNNACT_FN Reg sum_lanes_from(const Reg (&registers)[kCount]) {
  if constexpr (kWidth == 1) {
    return registers[kFirst];
  } else {
    const Reg a = sum_lanes_from<kFirst, kWidth / 2>(registers);
    Reg b = a;
    if constexpr (kFirst + kWidth / 2 < kCount)
      b = sum_lanes_from<kFirst + kWidth / 2, kWidth / 2>(registers);
    if constexpr (kWidth <= kLanesIn128) return add_neighbours<1, kLanesIn128>(a, b, EachLane{});
    return add_neighbours<kLanesIn128, kLanes>(a, b, EachLane{});
  }
}

// One value for each register, in order. A sum's order does not depend on the register's place.
template <int kDone = 0, int kCount>
DNNACT_FN void sum_lanes_of_each(const Reg (&registers)[kCount], Reg* sums) {
  sums[kDone / kLanes] = sum_lanes_from<kDone, kLanes>(registers);
  if constexpr (kDone + kLanes < kCount) sum_lanes_of_each<kDone + kLanes>(registers, sums);
}

}  // namespace
}  // namespace dnnact::simd
