// Broadcasting and summing inside a tile; KernelSet describes each function.
#pragma once

#include <utility>

#include "cpu/simd/registers.h"

namespace dnnact::cpu {
namespace {

constexpr int64_t kRealBytes = sizeof(Real);

void expand(const char* from, char* to, int64_t outer, int64_t copies, int64_t inner) {
  // Each row's last store spills into the next row, which is written afterwards.
  const int64_t row = (inner == 1 ? copies : inner) * kRealBytes;
  if (inner == 1) {
    for (int64_t i = 0; i < outer; ++i, to += row) {
      const Reg value = broadcast(load<Real>(from + i * kRealBytes));
      store(to, value);
      for (int64_t at = kRegisterBytes; at < row; at += kRegisterBytes) store(to + at, value);
    }
    return;
  }
  for (int64_t i = 0; i < outer; ++i, from += row) {
    for (int64_t copy = 0; copy < copies; ++copy, to += row) {
      for (int64_t at = 0; at < row; at += kRegisterBytes) store(to + at, load(from + at));
    }
  }
}

constexpr int64_t kLeafTerms = 16;

DNNACT_FN Reg sum_leaf(const char* from, int64_t terms, int64_t stride) {
  Reg sum = load(from);
  for (int64_t rest = (terms - 1) % 4; rest > 0; --rest) sum += load(from += stride);
  for (int64_t quads = (terms - 1) / 4; quads > 0; --quads, from += 4 * stride) {
    sum += (load(from + stride) + load(from + 2 * stride)) +
           (load(from + 3 * stride) + load(from + 4 * stride));
  }
  return sum;
}

Reg sum_tree(const char* from, int64_t terms, int64_t stride) {
  const int64_t half = terms / 2;
  const char* second = from + half * stride;
  if (terms <= 2 * kLeafTerms) {
    return sum_leaf(from, half, stride) + sum_leaf(second, terms - half, stride);
  }
  return sum_tree(from, half, stride) + sum_tree(second, terms - half, stride);
}

DNNACT_FN Reg sum_registers(const char* from, int64_t terms, int64_t stride) {
  return terms <= kLeafTerms ? sum_leaf(from, terms, stride) : sum_tree(from, terms, stride);
}

template <int... kLane>
DNNACT_FN Reg shuffle(Reg a, Reg b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, Flags{kLane...});
#endif
}

using EachLane = std::make_integer_sequence<int, kLanes>;

// Adds lanes kGap apart: a's sums go to the lanes without that bit, b's to those with it.
template <int kGap, int... L>
DNNACT_FN Reg add_across(Reg a, Reg b, std::integer_sequence<int, L...> /*lanes*/) {
  const Reg crossed = shuffle<((L & kGap) != 0 ? L : L + kLanes)...>(a, b);
  return shuffle<((L & kGap) != 0 ? L + kLanes : L)...>(a, b) +
         shuffle<(L ^ kGap)...>(crossed, crossed);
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

template <int... L>
DNNACT_FN Flags lanes_below(Integer count, std::integer_sequence<int, L...> /*lanes*/) {
  return Flags{L...} < count;
}

// kWhole is the number of registers before a row's last, or -1 where that is not fixed.
template <int kWhole>
void fold_rows(const char* from, char* to, int64_t rows, int64_t terms) {
  const int64_t whole = kWhole >= 0 ? kWhole : (terms - 1) / kLanes;
  const Flags inside = lanes_below(static_cast<Integer>(terms - whole * kLanes), EachLane{});
  const auto row = [&](int64_t index) __attribute__((always_inline)) {
    const char* start = from + index * terms * kRealBytes;
    const Reg last = (Reg)((Flags)load(start + whole * kRegisterBytes) & inside);
    return kWhole == 0 ? last : sum_registers(start, whole, kRegisterBytes) + last;
  };
  int64_t done = 0;
  for (; done + kLanes <= rows; done += kLanes) {
    store(to + done * kRealBytes, sum_each<kLanes>(row, done));
  }
  if (done == rows) return;
  const auto padded = [&](int64_t index) { return index < rows ? row(index) : Reg{}; };
  store(to + done * kRealBytes, sum_each<kLanes>(padded, done));
}

void fold(const char* from, char* to, int64_t outer, int64_t terms, int64_t inner) {
  if (inner == 1) {
    if (terms <= kLanes) return fold_rows<0>(from, to, outer, terms);
    if (terms <= 2 * kLanes) return fold_rows<1>(from, to, outer, terms);
    return fold_rows<-1>(from, to, outer, terms);
  }
  const int64_t row = inner * kRealBytes;
  for (int64_t i = 0; i < outer; ++i, from += terms * row, to += row) {
    for (int64_t at = 0; at < row; at += kRegisterBytes) {
      store(to + at, sum_registers(from + at, terms, row));
    }
  }
}

void add_compensated(const char* values, char* sums, char* errors, int64_t count, bool restart) {
  for (int64_t at = 0; at < count * kRealBytes; at += kRegisterBytes) {
    const Reg before = restart ? Reg{} : load(sums + at);
    const Reg term = load(values + at) - (restart ? Reg{} : load(errors + at));
    const Reg sum = before + term;
    store(sums + at, sum);
    // An infinite sum has no error to carry, only a NaN.
    store(errors + at, sum - sum == 0 ? (sum - before) - term : Reg{});
  }
}

}  // namespace
}  // namespace dnnact::cpu
