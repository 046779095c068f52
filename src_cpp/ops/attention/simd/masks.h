// Which of a block's keys some queries see, and what their mask adds to the scores.
#pragma once

#include "ops/attention/simd/staging.h"

namespace dnnact::attention {
namespace {

// From the first key that any of the queries sees to the last.
struct Span {
  DNNACT_FN int64_t count() const { return last - first; }

  int64_t first;
  int64_t last;
  bool is_masked;  // whether the mask changes any score in it
};

// On a mask's bits: `hidden` is False or -inf.
template <class Item>
Span survey(const Block& block, const Row* rows, int64_t count, Span span, Item hidden) {
  const int64_t step = block.mask.step;
  const int64_t keys = span.count();
  Item seen[kKeyBlock] = {};
  Item changed[kKeyBlock] = {};
  for (int64_t row = 0; row < count; ++row) {
    if (row > 0 && rows[row].mask == rows[row - 1].mask) continue;
    const auto note = [&, from = rows[row].mask + span.first * step](int64_t length, int64_t stride)
                          DNNACT_INLINE {
#pragma omp simd
                            for (int64_t i = 0; i < length; ++i) {
                              const Item item = load<Item>(from + i * stride);
                              seen[i] |= item ^ hidden;
                              changed[i] |= sizeof(Item) == 1 ? Item{item == 0} : item;
                            }
                          };
    if (step != sizeof(Item)) {
      note(keys, step);
    } else {
      keys == kKeyBlock ? note(kKeyBlock, sizeof(Item)) : note(keys, sizeof(Item));
    }
  }
  Item any = 0;
#pragma omp simd reduction(| : any)
  for (int64_t i = 0; i < kKeyBlock; ++i) any |= seen[i];
  if (any == 0) return {span.first, span.first, false};
  int64_t first = 0;
  int64_t last = keys;
  while (seen[first] == 0) ++first;
  while (seen[last - 1] == 0) --last;
  any = 0;
#pragma omp simd reduction(| : any)
  for (int64_t i = first; i < last; ++i) any |= changed[i];
  return {span.first + first, span.first + last, any != 0};
}

// Of at most kKeyBlock keys.
DNNACT_FN Span span_of(const Block& block, const Row* rows, int64_t count, int64_t first,
                       int64_t last) {
  const Span span{first, greatest(first, least(last, rows[count - 1].keys)), false};
  if (!block.has_mask || span.count() == 0) return span;
  const auto with = [&](auto hidden, auto swapped) DNNACT_INLINE {
    return survey(block, rows, count, span, block.mask.byte_swapped ? swapped : hidden);
  };
  switch (block.mask.dtype) {
    case DType::kBool:
      return with(uint8_t{0}, uint8_t{0});
    case DType::kFloat16:
      return with(uint16_t{0xfc00}, uint16_t{0x00fc});
    case DType::kBFloat16:
      return with(uint16_t{0xff80}, uint16_t{0x80ff});
    case DType::kFloat32:
      return with(uint32_t{0xff800000}, uint32_t{0x80ff});
    case DType::kFloat64:
      break;
  }
  Span found = with(uint64_t{0xfff0} << 48, uint64_t{0xf0ff});
  // Below a higher peak, even a term of 0 lowers its score.
  for (int64_t row = 0; row < count; ++row) found.is_masked |= rows[row].mask_peak != 0;
  return found;
}

// What a row's mask adds, with -inf for False.
DNNACT_FN void stage_mask(const Operand& mask, const Row& row, Span span, Reg* to) {
  const char* from = row.mask + span.first * mask.step;
  const bool is_wider = kRealBytes == 4 && mask.dtype == DType::kFloat64;
  if (mask.dtype != DType::kBool && !is_wider) return stage(mask, from, 1, span.count(), to, 0);
  to[(span.count() - 1) / kLanes] = Reg{};
  if (is_wider)
    return narrow_mask(from, mask, span.count(), row.mask_peak, reinterpret_cast<float*>(to));
  Real* terms = reinterpret_cast<Real*>(to);
  const auto widen = [&, count = span.count()](int64_t step) DNNACT_INLINE {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) terms[i] = from[i * step] == 0 ? kHidden : 0;
  };
  mask.step == 1 ? widen(1) : widen(mask.step);
}

// A hidden key stays so, whatever its score.
DNNACT_FN Reg masked(Reg score, Reg term) { return term == kHidden ? term : score + term; }

}  // namespace
}  // namespace dnnact::attention
