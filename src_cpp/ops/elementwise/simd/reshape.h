// Broadcasting and summing inside a tile; KernelSet describes each function.
#pragma once

#include <utility>

#include "ops/elementwise/simd/kernel_set.h"
#include "simd/lanes.h"
#include "simd/storage.h"

namespace dnnact::elementwise {
namespace {

using namespace simd;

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

// Pairwise sums over memory of one dtype, a register or a Vec at a time.
template <class Source, bool kPrefetch = true>
struct Terms {
  static constexpr int64_t kBytes = Source::kBytes;
  static constexpr int64_t kItemBytes = Source::kItemBytes;

  template <class Value>
  static DNNACT_FN Value read(const char* from) {
    if constexpr (sizeof(Value) == sizeof(Reg)) {
      return Source::template read<Single>(from).r[0];
    } else {
      if constexpr (kPrefetch) prefetch<kRegisters * kBytes>(from + kUsualAhead);
      return Source::read(from);
    }
  }

  template <class Value>
  static DNNACT_FN Value sum_leaf(const char* from, int64_t count, int64_t stride) {
    Value sum = read<Value>(from);
    for (int64_t rest = (count - 1) % 4; rest > 0; --rest) sum = sum + read<Value>(from += stride);
    for (int64_t quads = (count - 1) / 4; quads > 0; --quads, from += 4 * stride) {
      const Value pair = read<Value>(from + stride) + read<Value>(from + 2 * stride);
      sum = sum + (pair + (read<Value>(from + 3 * stride) + read<Value>(from + 4 * stride)));
    }
    return sum;
  }

  template <class Value>
  static Value sum_tree(const char* from, int64_t count, int64_t stride) {
    const int64_t half = count / 2;
    const Value first = sum<Value>(from, half, stride);
    return first + sum<Value>(from + half * stride, count - half, stride);
  }

  template <class Value>
  static DNNACT_FN Value sum(const char* from, int64_t count, int64_t stride) {
    constexpr int64_t kLeafTerms = 17;
    return count <= kLeafTerms ? sum_leaf<Value>(from, count, stride)
                               : sum_tree<Value>(from, count, stride);
  }

  template <int kCount>
  static DNNACT_FN Vec sum_unrolled(const char* from, int64_t stride) {
    if constexpr (kCount == 1) {
      return read<Vec>(from);
    } else {
      const Vec a = sum_unrolled<kCount / 2>(from, stride);
      const Vec b = sum_unrolled<kCount / 2>(from + kCount / 2 * stride, stride);
      // On AMD's processors, widening a float16 occupies the adders and leaves the multipliers
      // idle.
      return kHasFma && kItemBytes == 2 ? mad(a, Vec(1), b) : a + b;
    }
  }

  // Of `count` neighbouring registers.
  static Reg sum_long_row(const char* from, int64_t count) {
    const int64_t rest = count % kRegisters;
    const Vec parts = sum<Vec>(from, count / kRegisters, kRegisters * kBytes);
    const Reg total = parts.sum_of_registers();
    return rest == 0 ? total : total + sum_leaf<Reg>(from + (count - rest) * kBytes, rest, kBytes);
  }
};

// kWhole is the number of registers before a row's last, or kMany.
constexpr int kMany = 8;

template <class Source, int kWhole>
void fold_rows(const char* from, char* to, int64_t rows, int64_t terms) {
  const int64_t whole = (terms - 1) / kLanes;
  const Flags inside = lanes_below(static_cast<Integer>(terms - whole * kLanes), EachLane{});
  const auto row = [&](int64_t index) DNNACT_INLINE {
    const char* start = from + index * terms * Source::kItemBytes;
    if constexpr (kWhole != kMany) prefetch<(kWhole + 1) * Source::kBytes>(start + kUsualAhead);
    const int64_t end = (kWhole == kMany ? whole : kWhole) * Source::kBytes;
    const Reg last = (Reg)((Flags)Source::template read<Reg>(start + end) & inside);
    if constexpr (kWhole == 0) return last;
    if constexpr (kWhole == kMany) return Source::sum_long_row(start, whole) + last;
    return Source::template sum_leaf<Reg>(start, kWhole, Source::kBytes) + last;
  };
  int64_t done = 0;
  for (; done + kLanes <= rows; done += kLanes) {
    store(to + done * kRealBytes, sum_each<kLanes>(row, done));
  }
  if (done == rows) return;
  Reg rest[kLanes] = {};
  for (int64_t i = done; i < rows; ++i) rest[i - done] = row(i);
  store(to + done * kRealBytes, sum_each<kLanes>([&](int64_t i) { return rest[i]; }, 0));
}

template <class Source>
DNNACT_FN void fold_columns(const char* from, char* to, int64_t terms, int64_t inner,
                            int64_t at = 0) {
  const int64_t row = inner * Source::kItemBytes;
  for (; at + Vec::kCount <= inner; at += Vec::kCount) {
    Plain::write(to + at * kRealBytes,
                 Source::template sum<Vec>(from + at * Source::kItemBytes, terms, row));
  }
  for (; at < inner; at += kLanes) {
    store(to + at * kRealBytes,
          Source::template sum<Reg>(from + at * Source::kItemBytes, terms, row));
  }
}

// Going down whole columns would visit the memory out of order, so bands of rows are summed first.
constexpr int kBand = 8;

template <class Source>
void fold_bands(const char* from, char* to, int64_t terms, int64_t inner) {
  const int64_t row = inner * Source::kItemBytes;
  char* band = to;
  for (int64_t left = terms; left > 0;
       left -= kBand, from += kBand * row, band += inner * kRealBytes) {
    int64_t at = 0;
    for (; left >= kBand && at + Vec::kCount <= inner; at += Vec::kCount) {
      Plain::write(band + at * kRealBytes,
                   Source::template sum_unrolled<kBand>(from + at * Source::kItemBytes, row));
    }
    fold_columns<Source>(from, band, left < kBand ? left : kBand, inner, at);
  }
  fold_columns<Terms<Plain>>(to, to, (terms + kBand - 1) / kBand, inner);
}

template <class Source, int... kWhole>
void fold_as(const char* from, char* to, int64_t outer, int64_t terms, int64_t inner,
             std::integer_sequence<int, kWhole...> /*row_lengths*/) {
  if (inner == 1) {
    static constexpr decltype(&fold_rows<Source, 0>) kByLength[] = {fold_rows<Source, kWhole>...};
    const int64_t whole = (terms - 1) / kLanes;
    return kByLength[whole < kMany ? whole : kMany](from, to, outer, terms);
  }
  const bool in_bands = terms > 2 * int64_t{kBand} && inner > Vec::kCount;
  for (int64_t i = 0; i < outer;
       ++i, from += terms * inner * Source::kItemBytes, to += inner * kRealBytes) {
    in_bands ? fold_bands<Source>(from, to, terms, inner)
             : fold_columns<Source>(from, to, terms, inner);
  }
}

void fold(const Port& from, char* to, int64_t outer, int64_t terms, int64_t inner) {
  with_storage(from.dtype, [&](auto source) {
    fold_as<Terms<decltype(source)>>(from.data, to, outer, terms, inner,
                                     std::make_integer_sequence<int, kMany + 1>{});
  });
}

// Four rows at a time: as many streams as the processor prefetches well.
template <class Source>
void add_rows_as(const char* from, int64_t stride, char* to, int64_t rows, int64_t count) {
  for (int64_t done = 0; done < rows; done += 4, from += 4 * stride) {
    const auto add = [&](auto terms) DNNACT_INLINE {
      for (int64_t at = 0; at < count; at += Vec::kCount) {
        const Vec sum =
            Source::template sum_leaf<Vec>(from + at * Source::kItemBytes, terms, stride);
        Plain::write(to + at * kRealBytes,
                     done == 0 ? sum : sum + Plain::read(to + at * kRealBytes));
      }
    };
    done + 4 <= rows ? add(std::integral_constant<int64_t, 4>{}) : add(rows - done);
  }
}

void add_rows(const Port& from, char* to, int64_t rows, int64_t count) {
  with_storage(from.dtype, [&](auto source) {
    add_rows_as<Terms<decltype(source), false>>(from.data, from.row_stride, to, rows, count);
  });
}

void add_compensated(const char* values, char* sums, char* errors, int64_t count, bool restart) {
  for (int64_t at = 0; at < count * kRealBytes; at += kRegisterBytes) {
    const Reg before = restart ? Reg{} : load(sums + at);
    const Reg term = load(values + at) - (restart ? Reg{} : load(errors + at));
    const Reg sum = before + term;
    store(sums + at, sum);
    // An infinite sum has no error to carry, only a NaN.
    store(errors + at, sum * 0 == 0 ? (sum - before) - term : Reg{});
  }
}

}  // namespace
}  // namespace dnnact::elementwise
