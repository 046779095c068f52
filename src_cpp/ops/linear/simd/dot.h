// Tiles of dot products. A few rows of B stay in the first-level cache while all of A passes by,
// and the next few are prefetched meanwhile.
#pragma once

#include "ops/linear/simd/formats.h"

namespace dnnact::linear {
namespace {

constexpr int kDotColumns = 4;
constexpr int kDotRows = kRegisterCount == 32 ? 6 : kHasFma ? 3 : 2;

// The last `bytes` before `end`, with zeros in front. `available` bytes may be read.
template <class Raw>
DNNACT_FN Raw load_last(const char* end, int64_t bytes, int64_t available) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(Raw));
  Raw last{};
  if (rarely(available < kSize)) {
    __builtin_memcpy(reinterpret_cast<char*>(&last) + kSize - bytes, end - bytes, bytes);
    return last;
  }
  static constexpr int64_t kZerosThenOnes[16] = {0,  0,  0,  0,  0,  0,  0,  0,
                                                 -1, -1, -1, -1, -1, -1, -1, -1};
  using Integers = decltype(last == Raw{});
  const char* mask = reinterpret_cast<const char*>(kZerosThenOnes + 8) + bytes - kSize;
  return (Raw)(load<Integers>(end - kSize) & load<Integers>(mask));
}

// Where a tile prefetches: one row of B or all, from `from`, moving `step` bytes with each of its
// own.
struct Lookahead {
  const char* from;
  int64_t step;
  bool all_rows;
};

template <class F, int kRows>
class DotTile {
 public:
  static void run(const Block& block, const char* a, const char* const (&b)[kDotColumns], char* c,
                  const Lookahead& ahead) {
    Reg sums[kRows * kDotColumns] = {};
    const int64_t bytes = block.depth * F::kItemBytes;
    const int64_t whole = block.depth / kStep * kRawBytes;
    const int64_t b_stride = block.b_stride;
    const auto walk = [&](auto prefetched_rows) DNNACT_INLINE {
      const char* next = ahead.from;
      const int64_t next_step = ahead.step;
      for (int64_t at = 0; at < whole; at += kRawBytes, next += next_step) {
#pragma GCC unroll 4
        for (int row = 0; row < decltype(prefetched_rows)::value; ++row)
          __builtin_prefetch(next + row * b_stride, 0, 2);
        add_step(sums, a, [&](int column) DNNACT_INLINE { return load<Raw>(b[column] + at); });
      }
    };
    ahead.all_rows ? walk(std::integral_constant<int, kDotColumns>{})
                   : walk(std::integral_constant<int, 1>{});
    if (rarely(whole < bytes)) {
      add_step(sums, a, [&](int column) DNNACT_INLINE {
        return load_last<Raw>(b[column] + bytes, bytes - whole, bytes);
      });
    }
    write(sums, c, block.c_stride, block.start == Start::kAdd);
  }

 private:
  using Raw = typename F::Raw;
  static constexpr int64_t kStep = kLanes * F::kPerLane;
  static constexpr int64_t kRawBytes = sizeof(Raw);
  static constexpr int kCount = kRows * kDotColumns;

  template <class B>
  static DNNACT_FN void add_step(Reg (&sums)[kCount], const char*& a, const B& of_b) {
    Reg rows[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row, a += kRegisterBytes) rows[row] = in_register(load(a));
#pragma GCC unroll 4
    for (int column = 0; column < kDotColumns; ++column) {
      const Reg weights = in_register(F::widen(of_b(column)));
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Reg& sum = sums[row * kDotColumns + column];
        sum = F::accumulate(rows[row], weights, sum);
      }
    }
  }

  static DNNACT_FN void write(const Reg (&sums)[kCount], char* c, int64_t stride, bool adds) {
    using Row [[gnu::vector_size(kDotColumns * sizeof(Real))]] = Real;
    Reg totals[(kCount + kLanes - 1) / kLanes];
    sum_lanes_of_each(sums, totals);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      Row values;
      Row before{};
      __builtin_memcpy(&values, reinterpret_cast<const char*>(totals) + row * sizeof(Row),
                       sizeof(Row));
      if (adds) {
        __builtin_memcpy(&before, c + row * stride, sizeof(Row));
        values = before + values;
      }
      __builtin_memcpy(c + row * stride, &values, sizeof(Row));
    }
  }
};

// A tile's rows take turns, a register at a time, so that all of A is one stream.
template <class F>
void interleave(const char* a, int64_t stride, int64_t rows, int64_t depth, char* to) {
  using Raw = typename F::Raw;
  constexpr int64_t kRawBytes = sizeof(Raw);
  const RowTiles<kDotRows> tiles(rows);
  const int64_t bytes = depth * F::kItemBytes;
  for (int64_t tile = 0; tile < tiles.count; a += tiles.rows_of(tile++) * stride) {
    const int64_t height = tiles.rows_of(tile);
    for (int64_t at = 0; at < bytes; at += kRawBytes) {
      for (int64_t row = 0; row < height; ++row, to += kRegisterBytes) {
        const char* from = a + row * stride;
        store(to, F::widen(usually(at + kRawBytes <= bytes)
                               ? load<Raw>(from + at)
                               : load_last<Raw>(from + bytes, bytes - at, bytes)));
      }
    }
  }
}

template <class F>
void dot(const Block& block) {
  const RowTiles<kDotRows> tiles(block.rows);
  // The tiles share out the prefetching, so that memory is read at an even rate: with few tiles
  // each takes a part of every row, and with many a part of one.
  constexpr int64_t kStep = kLanes * F::kPerLane;
  const int64_t row_bytes = (block.depth + kStep - 1) / kStep * kRegisterBytes;
  // The processor finds rows of a few cache lines by itself.
  const bool is_short = block.b_stride > 0 && block.b_stride <= 256;
  const bool all_rows = tiles.count < kDotColumns;
  const int64_t parts = all_rows ? tiles.count : tiles.count / kDotColumns;
  const int64_t step = (sizeof(typename F::Raw) + parts - 1) / parts;
  const int64_t part_bytes = block.depth * F::kItemBytes / parts;
  for (int64_t first = 0; first < block.columns; first += kDotColumns) {
    const char* b[kDotColumns];
    for (int64_t i = 0; i < kDotColumns; ++i)
      b[i] = block.b + (first + i < block.columns ? first + i : first) * block.b_stride;
    const char* next =
        first + kDotColumns < block.columns ? b[0] + kDotColumns * block.b_stride : block.next_b;
    const char* a = block.a;
    char* c = block.c + first * kRealBytes;
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const char* from =
          all_rows ? next + tile * part_bytes
                   : next + tile % kDotColumns * block.b_stride + tile / kDotColumns * part_bytes;
      const bool has_a_part = !is_short && (all_rows || tile < parts * kDotColumns);
      const Lookahead ahead =
          has_a_part ? Lookahead{from, step, all_rows} : Lookahead{next, 0, false};
      const int64_t rows = tiles.rows_of(tile);
      with_constant<kDotRows>(
          rows, [&](auto count) DNNACT_INLINE { DotTile<F, count>::run(block, a, b, c, ahead); });
      a += rows * row_bytes;
      c += rows * block.c_stride;
    }
  }
}

}  // namespace
}  // namespace dnnact::linear
