// The ways to go through rows. A formula hands a sweep a function of a place, and gets back a
// Single with one value for each row in hand, or the one row's value in every lane.
#pragma once

#include <initializer_list>

#include "ops/rowwise/simd/kernel_set.h"
#include "simd/lanes.h"
#include "simd/storage.h"

namespace dnnact::rowwise {
namespace {

using namespace simd;

template <class V>
struct Pair {
  V first;
  V second;
};
template <class V>
Pair(V, V) -> Pair<V>;

struct Add {
  static constexpr bool kTakesLargest = false;
  static constexpr Real kNothing = 0;
  template <class V>
  static DNNACT_FN V of(V a, V b) {
    return a + b;
  }
};

struct Largest {
  static constexpr bool kTakesLargest = true;
  static constexpr Real kNothing = -__builtin_inf();
  template <class V>
  static DNNACT_FN V of(V a, V b) {
    return at_least(a, b);
  }
};

template <class Fold, class V>
DNNACT_FN Pair<V> folded(Pair<V> a, Pair<V> b) {
  return {Fold::of(a.first, b.first), Fold::of(a.second, b.second)};
}

template <class Fold, class V>
DNNACT_FN Pair<V> nothing() {
  return {V(Fold::kNothing), V(Fold::kNothing)};
}

template <class Fold>
DNNACT_FN Single fold_lanes(Single x) {
  return Single(across_lanes(
      x.r[0], [](Reg a, Reg b) DNNACT_INLINE { return Fold::of(Single(a), Single(b)).r[0]; }));
}

template <class Fold>
DNNACT_FN Single fold_registers(Vec x) {
  const Single pair = Fold::of(Single(x.r[0]), Single(x.r[1]));
  if constexpr (kRegisters == 2) return pair;
  return Fold::of(pair, Fold::of(Single(x.r[kRegisters - 2]), Single(x.r[kRegisters - 1])));
}

DNNACT_FN Single::Mask first_lanes_of(int64_t count) {
  return {{lanes_below(static_cast<Integer>(count), EachLane{})}};
}

enum Column : uint8_t { kOfWeight, kOfBias };

// Neighbours in one row: a Vec of them, or up to a register.
template <class Value>
struct AlongPlace {
  using V = Value;
  static constexpr bool kIsWhole = sizeof(V) == sizeof(Vec);
  int64_t offset;
  int64_t count;
  bool prefetches;

  DNNACT_FN V operator()(Single statistic) const { return V::repeating(statistic.r[0]); }
  DNNACT_FN V parameter(const char* values) const {
    if constexpr (kIsWhole) {
      return Plain::read(values + offset);
    } else {
      return V(load_first(values + offset, count));
    }
  }
  DNNACT_FN V read(Rows rows) const { return parameter(rows.data); }
  DNNACT_FN void write(Rows rows, V value) const {
    if constexpr (kIsWhole) {
      Plain::write(rows.data + offset, value);
    } else {
      store_first(rows.data + offset, value.r[0], count);
    }
  }
  DNNACT_FN void add_to(Column /*which*/, char* sums, V terms) const {
    write({sums, 0}, parameter(sums) + terms);
  }
  // The same place in the next row. Later sweeps of a row read only the cache, and would leave the
  // memory idle.
  template <class... Each>
  DNNACT_FN void fetch_next(Each... rows) const {
    if (prefetches) (prefetch<sizeof(Vec)>(rows.data + rows.stride + offset), ...);
  }
};

// A lane adds at most 32 terms of a chunk, which bounds the error.
constexpr int64_t kChunk = 32 * Vec::kCount;

template <class Fold, class Term>
DNNACT_FN Pair<Single> fold_chunk(const Term& term, int64_t at, int64_t last, bool prefetches) {
  Pair<Vec> wide = nothing<Fold, Vec>();
  for (; at + Vec::kCount <= last; at += Vec::kCount)
    wide = folded<Fold>(wide, term(AlongPlace<Vec>{at * kRealBytes, 0, prefetches}));
  Pair<Single> all{fold_registers<Fold>(wide.first), fold_registers<Fold>(wide.second)};
  for (; at < last; at += kLanes) {
    const int64_t count = last - at < kLanes ? last - at : kLanes;
    const Pair<Single> terms = term(AlongPlace<Single>{at * kRealBytes, count, false});
    const Single::Mask inside = first_lanes_of(count);
    const Single outside(Fold::kNothing);
    all = folded<Fold>(
        all, Pair{where(inside, terms.first, outside), where(inside, terms.second, outside)});
  }
  return {fold_lanes<Fold>(all.first), fold_lanes<Fold>(all.second)};
}

struct OneRow {
  static DNNACT_FN Single::Mask rows_in(Single::Mask lanes) { return lanes; }
  // A whole register would keep the divider busy for as long as a short row takes.
  static DNNACT_FN Single inverse(Single x) { return Single(1 / x.r[0][0]); }
  static DNNACT_FN Single inverse_root(Single x) {
    return Single(1 / static_cast<Real>(__builtin_sqrt(__builtin_fabs(x.r[0][0]))));
  }
};

// Up to a chunk.
struct ShortRow : OneRow {
  int64_t length;
  bool prefetches;

  template <class Fold, class Term>
  DNNACT_FN Pair<Single> fold(const Term& term, int64_t divisor) const {
    const Pair<Single> all = fold_chunk<Fold>(term, 0, length, prefetches);
    const Single factor(Real{1} / divisor);
    return {all.first * factor, all.second * factor};
  }
};

// Its chunks are added in a wider type, and its segments may go to other threads.
struct LongRow : OneRow {
  int64_t length;
  const Tile* tile;

  template <class Fold, class Term>
  static Totals fold_segment(const void* closure, int64_t first, int64_t last) {
    const Term term = *static_cast<const Term*>(closure);  // a copy, which no store can alias
    Totals all{Fold::kNothing, 0};
    for (int64_t at = first; at < last; at += kChunk) {
      const Pair<Single> chunk =
          fold_chunk<Fold>(term, at, at + kChunk < last ? at + kChunk : last, false);
      const Real value = chunk.first.r[0][0];
      all.first = !Fold::kTakesLargest ? all.first + value : value > all.first ? value : all.first;
      if (!Fold::kTakesLargest) all.second += chunk.second.r[0][0];
    }
    return all;
  }

  template <class Fold, class Term>
  DNNACT_FN Pair<Single> fold(const Term& term, int64_t divisor) const {
    const Totals all = reduce_segments(*tile, fold_segment<Fold, Term>, &term, Fold::kTakesLargest);
    return {Single(all.first / divisor), Single(all.second / divisor)};
  }
};

// Up to a register of short rows, one in each lane.
struct ManyRows {
  using Sums = Reg[2][kLongestAcross];  // by Column, with a term of each row in its lane

  struct Place {
    using V = Single;
    int64_t index;
    int64_t count;
    Sums* sums;

    DNNACT_FN V operator()(Single statistic) const { return statistic; }
    DNNACT_FN V parameter(const char* values) const {
      return V(load<Real>(values + index * kRealBytes));
    }
    DNNACT_FN V read(Rows rows) const {
      return V(load_first(rows.data + index * rows.stride, count));
    }
    DNNACT_FN void write(Rows rows, V value) const {
      store_first(rows.data + index * rows.stride, value.r[0], count);
    }
    DNNACT_FN void add_to(Column which, char* /*totals*/, V terms) const {
      (*sums)[which][index] += keep(first_lanes_of(count), terms).r[0];
    }
    template <class... Each>
    DNNACT_FN void fetch_next(Each... /*rows*/) const {}
  };

  int64_t length;
  int64_t count;
  Sums* sums;

  static DNNACT_FN Single inverse(Single x) { return Single(1) / x; }
  static DNNACT_FN Single inverse_root(Single x) { return Single(1) / root(x); }
  DNNACT_FN Single::Mask rows_in(Single::Mask lanes) const { return lanes & first_lanes_of(count); }

  template <class Fold, class Term>
  DNNACT_FN Pair<Single> fold(const Term& term, int64_t divisor) const {
    Pair<Single> all = nothing<Fold, Single>();
    for (int64_t index = 0; index < length; ++index)
      all = folded<Fold>(all, term(Place{index, count, sums}));
    const Single factor(Real{1} / divisor);
    return {all.first * factor, all.second * factor};
  }
};

// The same rows where they lie along memory. Only the terms of a sum are transposed, and so they
// are added in the same order.
struct ManyDenseRows {
  struct Place {
    using V = Single;
    int64_t row;
    int64_t offset;
    int64_t count;

    DNNACT_FN V operator()(Single statistic) const { return V(statistic.r[0][row]); }
    DNNACT_FN V read(Rows rows) const {
      return V(load_first(rows.data + row * rows.stride + offset, count));
    }
    DNNACT_FN void write(Rows rows, V value) const {
      store_first(rows.data + row * rows.stride + offset, value.r[0], count);
    }
    template <class... Each>
    DNNACT_FN void fetch_next(Each... /*rows*/) const {}
  };

  int64_t length;
  int64_t count;

  // Without a second sum, or a divisor.
  template <class Fold, class Term>
  DNNACT_FN Pair<Single> fold(const Term& term, int64_t /*divisor*/) const {
    Single all(Fold::kNothing);
    for (int64_t first = 0; first < length; first += kLanes) {
      const int64_t columns = length - first < kLanes ? length - first : kLanes;
      Reg square[kLanes] = {};
#pragma GCC unroll 16
      for (int row = 0; row < kLanes; ++row) {
        if (usually(row < count))
          square[row] = term(Place{row, first * kRealBytes, columns}).first.r[0];
      }
      transpose_square<true>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (usually(i < columns)) all = Fold::of(all, Single(square[i]));
      }
    }
    return {all, all};
  }
};

// What formulas call. A function of a place captures by value.
template <class Sweep, class Term>
DNNACT_FN Pair<Single> means(const Sweep& sweep, const Term& term) {
  return sweep.template fold<Add>(term, sweep.length);
}

template <class Fold, class Sweep, class Term>
DNNACT_FN Single fold(const Sweep& sweep, const Term& term) {
  const auto alone = [term](auto at) DNNACT_INLINE { return Pair{term(at), at(Single(0))}; };
  return sweep.template fold<Fold>(alone, 1).first;
}

template <class Sweep, class Work>
DNNACT_FN void for_each(const Sweep& sweep, const Work& work) {
  fold<Add>(sweep, [work](auto at) DNNACT_INLINE { return work(at), at(Single(0)); });
}

// The kernels of a formula, which has a `run(sweep, tile)` for the rows at the start of a tile.
template <class Formula>
void along(const Tile& given) {
  Tile tile = given;
  for (int64_t row = 0; row < given.rows; ++row) {
    tile.length <= kChunk ? Formula::run(ShortRow{{}, tile.length, tile.prefetches}, tile)
                          : Formula::run(LongRow{{}, tile.length, &given}, tile);
    tile.x.data += tile.x.stride;
    tile.dy.data += tile.dy.stride;
    tile.out.data += tile.out.stride;
  }
}

template <class Formula>
void across_rows(const Tile& given) {
  Tile tile = given;
  for (int64_t left = tile.rows; left > 0; left -= kLanes) {
    Formula::run(ManyDenseRows{tile.length, left < kLanes ? left : kLanes}, tile);
    for (Rows* rows : {&tile.x, &tile.dy, &tile.out}) rows->data += kLanes * rows->stride;
  }
}

template <class Formula>
void across(const Tile& given) {
  Tile tile = given;
  ManyRows::Sums sums;
  char* const totals[] = {tile.dweight, tile.dbias};
  for (int which = kOfWeight; which <= kOfBias; ++which) {
    for (int64_t i = 0; totals[which] != nullptr && i < tile.length; ++i) sums[which][i] = Reg{};
  }
  for (int64_t left = tile.rows; left > 0; left -= kLanes) {
    Formula::run(ManyRows{tile.length, left < kLanes ? left : kLanes, &sums}, tile);
    tile.x.data += kRegisterBytes;
    if (tile.dy.data != nullptr) tile.dy.data += kRegisterBytes;
    if (tile.out.data != nullptr) tile.out.data += kRegisterBytes;
  }
  for (int which = kOfWeight; which <= kOfBias; ++which) {
    for (int64_t i = 0; totals[which] != nullptr && i < tile.length; ++i) {
      char* total = totals[which] + i * kRealBytes;
      store<Real>(total, load<Real>(total) + sum_of_lanes(sums[which][i]));
    }
  }
}

}  // namespace
}  // namespace dnnact::rowwise
