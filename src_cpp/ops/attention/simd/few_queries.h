// Decoding: dot products of a few queries with each key, which is read once, where it lies.
#pragma once

#include "ops/attention/simd/masks.h"
#include "ops/attention/simd/sums.h"

namespace dnnact::attention {
namespace {

constexpr int kDotKeys = 4;
constexpr int kDotRows = kHasFma ? 3 : 2;
// Registers of a value's row that a tile takes.
constexpr int kValueRegisters = 4;

struct DotScratch {
  DNNACT_FN DotScratch(char* buffer, int64_t rows, int64_t key_count, int64_t depth,
                       int64_t value_depth)
      : parts(buffer),
        queries(parts.take(rows * registers_for(depth))),
        products(parts.take(kDotRows * kKeyBlock)),
        scores(parts.take(rows * kBlockRegisters)),
        staged(parts.take(key_count * registers_for(greatest(depth, value_depth)))) {}

  Parts parts;
  Reg* queries;
  Reg* products;  // whose lanes are yet to be summed
  Reg* scores;
  Reg* staged;
};

DNNACT_FN Rows in_place_or_staged(const Operand& array, const char* head, Span span,
                                  int64_t columns, Reg* to) {
  const char* from = head + span.first * array.row_stride;
  if (array.dtype == kCompute && is_plain(array) && columns % kLanes == 0)
    return {from, array.row_stride};
  return staged(array, from, span.count(), columns, to);
}

// Rows of an array that are read soon, to be fetched meanwhile.
struct Ahead {
  const char* data;
  int64_t stride;
};

template <int kRows>
void score(const Reg* queries, int64_t width, Rows keys, int64_t count, Ahead ahead, Reg* products,
           Reg* scores) {
  for (int64_t first = 0; first < registers_for(count) * kLanes; first += kDotKeys) {
    const char* key[kDotKeys];
#pragma GCC unroll 4
    for (int j = 0; j < kDotKeys; ++j)
      key[j] = keys.data + least(first + j, count - 1) * keys.stride;
    OuterProduct<kRows, kDotKeys> tile;
    const char* next = ahead.data + first * ahead.stride;
    for (int64_t i = 0; i < width; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kDotKeys; ++j) {
        __builtin_prefetch(next + j * ahead.stride + i * kRegisterBytes);
        const Reg part = in_register(load(key[j] + i * kRegisterBytes));
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row)
          tile.sums[row][j] = multiply_add(queries[row * width + i], part, tile.sums[row][j]);
      }
    }
    tile.each([&](Reg& sum, int row, int j)
                  DNNACT_INLINE { products[row * kKeyBlock + first + j] = sum; });
  }
  for (int row = 0; row < kRows; ++row) {
    for (int64_t i = 0; i < registers_for(count); ++i) {
      const Reg* square = products + row * kKeyBlock + i * kLanes;
      sum_lanes_of_each(*reinterpret_cast<const Reg(*)[kLanes]>(square),
                        scores + row * kBlockRegisters + i);
    }
  }
}

// Turns a row's scores into odds, and brings its earlier sums to the new peak.
DNNACT_FN void exponentiate(const Block& block, int64_t row, Span span, const Scale& scale,
                            Reg* scores, const Sums& sums) {
  Reg terms[kBlockRegisters];
  if (span.is_masked) stage_mask(block.mask, block.rows[row], span, terms);
  const int64_t seen = greatest(least(block.rows[row].keys, span.last) - span.first, 0);
  const int64_t width = registers_for(span.count());
  Reg peak = broadcast(sums.peaks[row]);
  for (int64_t i = 0; i < width; ++i) {
    Reg part = scores[i] * scale.of_scores;
    if (span.is_masked) part = masked(part, terms[i]);
    scores[i] = lanes_below(static_cast<Integer>(seen - i * kLanes), EachLane{})
                    ? part
                    : broadcast(kHidden);
    peak = larger(peak, scores[i]);
  }
  peak = across_lanes(peak, larger);
  const Reg shift = shift_for(peak);
  Reg total{};
  for (int64_t i = 0; i < width; ++i) total += scores[i] = odds_of(scores[i] - shift);
  const Reg factor = odds_of(sums.peaks[row] - shift);
  sums.totals[row] = sums.totals[row] * factor[0] + sum_of_lanes(total);
  sums.peaks[row] = peak[0];
  for (int64_t i = 0; i < sums.width; ++i) sums.of(row)[i] *= factor;
}

void attend_by_dots(const Block& block, int64_t first, int64_t last, char* buffer, char* result) {
  const DotScratch scratch(buffer, block.count, least(last - first, kKeyBlock), block.depth,
                           block.value_depth);
  const Sums sums(result, block.count, block.value_depth);
  const Scale scale(block.scale);
  const int64_t width = registers_for(block.depth);
  for (int64_t row = 0; row < block.count; ++row) {
    sums.peaks[row] = kHidden;
    sums.totals[row] = 0;
    stage(block.query, block.rows[row].query, 1, block.depth, scratch.queries + row * width, 0);
  }
  for (int64_t i = 0; i < block.count * width; ++i) scratch.queries[i] *= scale.of_queries;
  __builtin_memset(sums.values, 0, block.count * sums.width * kRegisterBytes);
  const Reg one = broadcast(1);
  const Reg ones[kValueRegisters] = {one, one, one, one};

  last = least(last, block.rows[block.count - 1].keys);
  for (; first < last; first += kKeyBlock) {
    const Span span =
        span_of(block, block.rows, block.count, first, least(first + kKeyBlock, last));
    if (span.count() == 0) continue;
    const Rows keys = in_place_or_staged(block.key, block.keys, span, block.depth, scratch.staged);
    const Ahead ahead{block.values + span.first * block.value.row_stride, block.value.row_stride};
    for (int64_t row = 0; row < block.count; row += kDotRows) {
      with_constant<kDotRows>(block.count - row, [&](auto rows) DNNACT_INLINE {
        score<rows>(scratch.queries + row * width, width, keys, span.count(), ahead,
                    scratch.products, scratch.scores + row * kBlockRegisters);
      });
    }
    for (int64_t row = 0; row < block.count; ++row)
      exponentiate(block, row, span, scale, scratch.scores + row * kBlockRegisters, sums);
    const Rows values =
        in_place_or_staged(block.value, block.values, span, block.value_depth, scratch.staged);
    for (int64_t i = 0; i < sums.width; i += kValueRegisters) {
      const Product product{bytes_of(scratch.scores),
                            kKeyBlock * kRealBytes,
                            kRealBytes,
                            {values.data + i * kRegisterBytes, values.stride},
                            span.count(),
                            sums.values + i,
                            sums.width,
                            ones};
      with_constant<kValueRegisters>(sums.width - i, [&](auto registers) DNNACT_INLINE {
        multiply<registers, (registers > kStripRegisters ? 2 : kOuterRows)>(product, block.count);
      });
    }
  }
}

}  // namespace
}  // namespace dnnact::attention
