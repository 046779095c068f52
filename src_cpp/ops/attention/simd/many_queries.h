// A query in each lane. Elements of the keys and values are then repeated over a strip of queries,
// so neither is transposed, and the softmax sums nothing across lanes.
#pragma once

#include "ops/attention/simd/masks.h"
#include "ops/attention/simd/words.h"

namespace dnnact::attention {
namespace {

// Calls use(column, its register) for the columns of kLanes rows.
template <class Use>
DNNACT_FN void for_columns(const Reg* rows, int64_t stride, int64_t columns, const Use& use) {
  for (int64_t first = 0; first < columns; first += kLanes, ++rows) {
    Reg square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = rows[i * stride];
    transpose_square<true>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (usually(first + i < columns)) use(first + i, square[i]);
    }
  }
}

struct StripScratch {
  DNNACT_FN StripScratch(char* buffer, int64_t rows, int64_t key_count, int64_t depth,
                         int64_t value_depth)
      : parts(buffer),
        queries(parts.take(registers_for(rows) * depth)),
        sums(parts.take(registers_for(rows) * registers_for(value_depth) * kLanes)),
        scores(parts.take(kKeyBlock * kStripRegisters)),
        keys(parts.take(key_count * registers_for(depth))),
        values(parts.take(key_count * registers_for(value_depth))),
        query_scales(parts.take(registers_for(rows))),
        key_scales(reinterpret_cast<Real*>(parts.take(kBlockRegisters))),
        value_scales(reinterpret_cast<Real*>(parts.take(kBlockRegisters))),
        square(parts.take(kLanes * greatest(registers_for(depth), kBlockRegisters))) {}

  Parts parts;
  Reg* queries;  // these three have the strip's queries along their rows
  Reg* sums;
  Reg* scores;
  Reg* keys;
  Reg* values;
  Reg* query_scales;  // these three are for words
  Real* key_scales;
  Real* value_scales;
  Reg* square;  // rows on their way to be transposed
};

// kWidth registers of queries, from the block's row `first` on.
template <int kWidth>
class Strip {
 public:
  DNNACT_FN Strip(const Block& block, int64_t first, const StripScratch& scratch, const Sums& sums)
      : block_(block),
        scratch_(scratch),
        result_(sums),
        first_(first),
        rows_(block.rows + first),
        count_(least(block.count - first, kStrip)),
        queries_(scratch.queries + first / kLanes * block.depth),
        sums_(scratch.sums + first * sums.width),
        peaks_(reinterpret_cast<Reg*>(sums.peaks + first)),
        totals_(reinterpret_cast<Reg*>(sums.totals + first)) {}

  void open(const Scale& scale) const {
    const int64_t stride = registers_for(block_.depth);
    for (int j = 0; j < kWidth; ++j) {
      peaks_[j] = broadcast(kHidden);
      totals_[j] = Reg{};
      for (int64_t i = 0; i < kLanes; ++i)
        stage(block_.query, row(j, i).query, 1, block_.depth, scratch_.square + i * stride, 0);
      for_columns(scratch_.square, stride, block_.depth,
                  [&, to = queries_ + j, factor = scale.of_queries](int64_t column, Reg x)
                      DNNACT_INLINE { to[column * kWidth] = x * factor; });
#if DNNACT_HAS_WORDS
      if (block_.products != Products::kFloats)
        scratch_.query_scales[first_ / kLanes + j] =
            round_queries(queries_ + j, block_.depth, kWidth);
#endif
    }
    __builtin_memset(sums_, 0, result_.width * kLanes * kWidth * kRegisterBytes);
  }

  // The span begins `skipped` rows into the scratch's keys and values.
  void add(Span span, int64_t skipped, const Scale& scale) const {
    score(skipped, span.count());
    for (int64_t i = 0; rarely(scale.is_late) && i < span.count() * kWidth; ++i)
      scratch_.scores[i] *= scale.of_scores;
    if (span.is_masked) add_mask(span);
    if (rows_[0].keys < span.last) hide_later_keys(span);
    Reg factors[kWidth];
    exponentiate(span.count(), factors);
    add_values(skipped, span.count(), factors);
  }

  void close() const {
    for (int64_t i = 0; i < result_.width; ++i) {
      for_columns(sums_ + i * kLanes * kWidth, kWidth, count_,
                  [to = result_.of(first_) + i, stride = result_.width](int64_t query, Reg x)
                      DNNACT_INLINE { to[query * stride] = x; });
    }
  }

 private:
  static constexpr int64_t kRowBytes = kWidth * kRegisterBytes;

  DNNACT_FN void score(int64_t skipped, int64_t keys) const {
    const int64_t width = registers_for(block_.depth);
    Product product{bytes_of(scratch_.keys + skipped * width),
                    width * kRegisterBytes,
                    kRealBytes,
                    {bytes_of(queries_), kRowBytes},
                    block_.depth,
                    scratch_.scores,
                    kWidth,
                    nullptr};
#if DNNACT_HAS_WORDS
    if (block_.products != Products::kFloats) {
      product.steps = (product.steps + 1) / 2;
      const Reg* scales = scratch_.query_scales + first_ / kLanes;
      return multiply_words<kWidth>(block_.products,
                                    {product, scratch_.key_scales + skipped, scales}, keys);
    }
#endif
    multiply<kWidth>(product, keys);
  }

  DNNACT_FN void add_values(int64_t skipped, int64_t keys, const Reg* factors) const {
    const int64_t width = registers_for(block_.value_depth);
    Product product{bytes_of(scratch_.values + skipped * width),
                    kRealBytes,
                    width * kRegisterBytes,
                    {bytes_of(scratch_.scores), kRowBytes},
                    keys,
                    sums_,
                    kWidth,
                    factors};
#if DNNACT_HAS_WORDS
    if (block_.products != Products::kFloats) {
      Reg scales[kWidth];
      for (int j = 0; j < kWidth; ++j)
        scales[j] = round_odds(scratch_.scores + j, keys, kWidth, scratch_.value_scales + skipped);
      product.steps = (keys + 1) / 2;
      product.a_step *= 2;
      return multiply_words<kWidth>(block_.products, {product, nullptr, scales},
                                    block_.value_depth);
    }
#endif
    multiply<kWidth>(product, block_.value_depth);
  }

  // Spare lanes repeat the last query.
  DNNACT_FN const Row& row(int j, int64_t lane) const {
    return rows_[least(j * kLanes + lane, count_ - 1)];
  }

  void add_mask(Span span) const {
    for (int j = 0; j < kWidth; ++j) {
      for (int64_t i = 0; i < kLanes; ++i)
        stage_mask(block_.mask, row(j, i), span, scratch_.square + i * kBlockRegisters);
      for_columns(scratch_.square, kBlockRegisters, span.count(),
                  [scores = scratch_.scores + j](int64_t key, Reg term)
                      DNNACT_INLINE { scores[key * kWidth] = masked(scores[key * kWidth], term); });
    }
  }

  void hide_later_keys(Span span) const {
    for (int j = 0; j < kWidth; ++j) {
      Flags seen{};
      for (int64_t i = 0; i < kLanes; ++i)
        seen[i] = static_cast<Integer>(greatest(least(row(j, i).keys, span.last) - span.first, 0));
      for (Integer key = seen[0]; key < span.count(); ++key) {
        Reg& score = scratch_.scores[key * kWidth + j];
        score = key < seen ? score : broadcast(kHidden);
      }
    }
  }

  // Turns the scores into odds, and gives the factors that bring earlier sums to the new peaks.
  DNNACT_FN void exponentiate(int64_t keys, Reg (&factors)[kWidth]) const {
    for (int j = 0; j < kWidth; ++j) {
      Reg* scores = scratch_.scores + j;
      const int64_t whole = keys / kRegisters * kRegisters;
      const auto read = [scores](int64_t key) DNNACT_INLINE {
        Vec part(0);
#pragma GCC unroll 4
        for (int i = 0; i < kRegisters; ++i) part.r[i] = scores[(key + i) * kWidth];
        return part;
      };
      Vec peaks = Vec::repeating(peaks_[j]);
      for (int64_t key = 0; key < whole; key += kRegisters) peaks = at_least(peaks, read(key));
      Reg peak = peaks.r[0];
#pragma GCC unroll 4
      for (int i = 1; i < kRegisters; ++i) peak = larger(peak, peaks.r[i]);
      for (int64_t key = whole; key < keys; ++key) peak = larger(peak, scores[key * kWidth]);

      const Reg shift = shift_for(peak);
      Vec totals(0);
      for (int64_t key = 0; key < whole; key += kRegisters) {
        const Vec part = odds(read(key) - Vec::repeating(shift));
        totals = totals + part;
#pragma GCC unroll 4
        for (int i = 0; i < kRegisters; ++i) scores[(key + i) * kWidth] = part.r[i];
      }
      Reg total = totals.sum_of_registers();
      for (int64_t key = whole; key < keys; ++key)
        total += scores[key * kWidth] = odds_of(scores[key * kWidth] - shift);
      factors[j] = odds_of(peaks_[j] - shift);
      totals_[j] = multiply_add(totals_[j], factors[j], total);
      peaks_[j] = peak;
    }
  }

  const Block& block_;
  const StripScratch& scratch_;
  const Sums& result_;
  const int64_t first_;
  const Row* const rows_;
  const int64_t count_;
  Reg* const queries_;
  Reg* const sums_;
  Reg* const peaks_;
  Reg* const totals_;
};

void attend_in_strips(const Block& block, int64_t first, int64_t last, char* buffer, char* result) {
  const StripScratch scratch(buffer, block.count, least(last - first, kKeyBlock), block.depth,
                             block.value_depth);
  const Sums sums(result, block.count, block.value_depth);
  const Scale scale(block.scale);
  const auto each_strip = [&](const auto& use) DNNACT_INLINE {
    for (int64_t row = 0; row < block.count; row += kStrip) {
      with_constant<kStripRegisters>(registers_for(block.count - row),
                                     [&](auto width) DNNACT_INLINE {
                                       use(Strip<width>(block, row, scratch, sums), row / kStrip);
                                     });
    }
  };
  each_strip([&](const auto& strip, int64_t) DNNACT_INLINE { strip.open(scale); });
  last = least(last, block.rows[block.count - 1].keys);
  for (; first < last; first += kKeyBlock) {
    Span spans[kMostRows / kStrip];
    Span all{last, first, false};
    for (int64_t row = 0; row < block.count; row += kStrip) {
      Span& span = spans[row / kStrip];
      span = span_of(block, block.rows + row, least(block.count - row, kStrip), first,
                     least(first + kKeyBlock, last));
      // Words go in pairs of keys, so the span takes in a key that the mask hides.
      if (block.products != Products::kFloats && span.count() > 0 && (span.first - first) % 2 != 0)
        span = {span.first - 1, span.last, true};
      if (span.count() > 0)
        all = {least(all.first, span.first), greatest(all.last, span.last), false};
    }
    if (all.count() <= 0) continue;
    // A head's rows usually lie far apart, where few of them fit the first-level cache's sets.
    staged(block.key, block.keys + all.first * block.key.row_stride, all.count(), block.depth,
           scratch.keys);
    staged(block.value, block.values + all.first * block.value.row_stride, all.count(),
           block.value_depth, scratch.values);
#if DNNACT_HAS_WORDS
    if (block.products != Products::kFloats) {
      round_keys(scratch.keys, all.count(), block.depth, scratch.key_scales);
      round_values(scratch.values, all.count(), block.value_depth, scratch.value_scales);
    }
#endif
    each_strip([&](const auto& strip, int64_t index) DNNACT_INLINE {
      if (spans[index].count() > 0) strip.add(spans[index], spans[index].first - all.first, scale);
    });
  }
  each_strip([](const auto& strip, int64_t) DNNACT_INLINE { strip.close(); });
}

}  // namespace
}  // namespace dnnact::attention
