// Tiles of integer products: each group of a few rows of x is repeated over a strip's columns.
#pragma once

#include "ops/quantized/simd/products.h"
#include "simd/tiles.h"

namespace dnnact::quantized {
namespace {

constexpr int64_t kStrip = kStripRegisters * kLanes;
constexpr int64_t kStepBytes = kStrip * kGroup;

// A turn of a tile's loop takes so many steps, and reads so many cache lines of the strip.
template <class P>
constexpr int kSteps = P::kSaturates ? 256 / kStepBytes : 1;
template <class P>
constexpr int kLines = (kSteps<P> * kStepBytes + 63) / 64;

// A row's Excess takes a loop whose end the processor cannot predict. One for 64 columns costs
// little more than one for 16.
template <class P>
constexpr int kPanelStrips = P::kSaturates ? 64 / kStrip : 1;

// Where a tile prefetches, moving `step` bytes with each turn.
struct Lookahead {
  const char* from;
  int64_t step;
};

template <class P, int kRows>
[[gnu::noinline]] void tile(const Block& block, int64_t first_row, int64_t index,
                            const Lookahead& ahead) {
  const int64_t x_stride = block.x.stride;
  const int8_t* x = block.x.values + first_row * x_stride + block.first;
  const int8_t* const end = x + block.depth;
  char* const c = block.sums + first_row * block.sums_stride + index * kStrip * kRealBytes;
  const int64_t c_stride = block.sums_stride;
  Bits sums[kRows][kStripRegisters];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    // This takes back what the offset adds.
    const Natural start = -kOffset * static_cast<Natural>(block.x.facts[first_row + row].sum);
#pragma GCC unroll 4
    for (int j = 0; j < kStripRegisters; ++j)
      sums[row][j] =
          block.first == 0 ? start + Bits{} : load<Bits>(c + row * c_stride + j * kRegisterBytes);
  }
  const auto walk = [&](auto lines) DNNACT_INLINE {
    const char* strip = block.panel + index * block.strip_stride;
    const char* next = ahead.from + index * block.strip_stride;
    const int64_t next_step = ahead.step;
    do {
#pragma GCC unroll 4
      for (int line = 0; line < decltype(lines)::value; ++line)
        __builtin_prefetch(next + 64 * line, 0, 2);
#pragma GCC unroll 4
      for (int step = 0; step < kSteps<P>; ++step, strip += kStepBytes, x += kGroup) {
        Bits weights[kStripRegisters];
#pragma GCC unroll 4
        for (int j = 0; j < kStripRegisters; ++j)
          weights[j] = load<Bits>(strip + j * kRegisterBytes);
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          const Bits repeated = load<Natural>(x + row * x_stride) + Bits{};
#pragma GCC unroll 4
          for (int j = 0; j < kStripRegisters; ++j) P::add(sums[row][j], weights[j], repeated);
        }
      }
      next += next_step;
    } while (x != end);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int j = 0; j < kStripRegisters; ++j)
        store(c + row * c_stride + j * kRegisterBytes, sums[row][j]);
    }
  };
  kLines<P> > 1 && ahead.step > 64 ? walk(std::integral_constant<int, kLines<P>>{})
                                   : walk(std::integral_constant<int, 1>{});
}

template <class P, int kStrips>
DNNACT_FN void add_excess(const Block& block, int64_t row) {
  constexpr int kCount = kStrips * kStripRegisters;
  const Excess* excess = block.x.excess + row * block.x.excess_stride;
  const int64_t first = block.first / kGroup;
  const int64_t end = first + block.depth / kGroup;
  const int64_t strip_stride = block.strip_stride;
  while (excess->group < first) ++excess;
  char* c = block.sums + row * block.sums_stride;
  Bits sums[kCount];
#pragma GCC unroll 8
  for (int j = 0; j < kCount; ++j) sums[j] = load<Bits>(c + j * kRegisterBytes);
  for (; excess->group < end; ++excess) {
    const Bits repeated = excess->values + Bits{};
    const char* step = block.panel + (excess->group - first) * kStepBytes;
#pragma GCC unroll 8
    for (int j = 0; j < kCount; ++j) {
      const int64_t at = j / kStripRegisters * strip_stride + j % kStripRegisters * kRegisterBytes;
      P::add(sums[j], load<Bits>(step + at), repeated);
    }
  }
#pragma GCC unroll 8
  for (int j = 0; j < kCount; ++j) store(c + j * kRegisterBytes, sums[j]);
}

template <bool kHasAddend, bool kHasBias>
DNNACT_FN void scale_row(const char* sums, float row_scale, int64_t row, const Scaling& scaling) {
  const char* addend = kHasAddend ? scaling.addend + row * scaling.addend_stride : nullptr;
  const char* bias = scaling.bias;
  const auto* scales = reinterpret_cast<const char*>(scaling.scales);
  char* out = scaling.out + row * scaling.out_stride;
  const auto values = [&](int64_t at, const auto& read) DNNACT_INLINE {
    Reg y = __builtin_convertvector((Flags)read(sums + at), Reg) * (row_scale * read(scales + at));
    if constexpr (kHasAddend) y += read(addend + at);
    if constexpr (kHasBias) y += read(bias + at);
    return y;
  };
  const int64_t rest = scaling.columns % kLanes;
  const int64_t whole = (scaling.columns - rest) * kRealBytes;
#pragma GCC unroll 4
  for (int64_t at = 0; at < whole; at += kRegisterBytes)
    store(out + at, values(at, [](const char* from) DNNACT_INLINE { return load(from); }));
  if (usually(rest == 0)) return;
  const auto read_rest = [rest](const char* from) DNNACT_INLINE { return load_first(from, rest); };
  store_first(out + whole, values(whole, read_rest), rest);
}

void scale_rows(const char* sums, int64_t stride, const RowFacts* facts, int64_t first, int64_t end,
                const Scaling& scaling) {
  const auto with = [&](auto has_addend, auto has_bias) DNNACT_INLINE {
    for (int64_t row = first; row < end; ++row)
      scale_row<has_addend, has_bias>(sums + row * stride, facts[row].scale, row, scaling);
  };
  constexpr std::true_type kYes;
  constexpr std::false_type kNo;
  if (scaling.addend != nullptr) {
    scaling.bias != nullptr ? with(kYes, kYes) : with(kYes, kNo);
  } else {
    scaling.bias != nullptr ? with(kNo, kYes) : with(kNo, kNo);
  }
}

void scale(const char* sums, int64_t stride, const RowFacts* facts, int64_t rows,
           const Scaling& scaling) {
  scale_rows(sums, stride, facts, 0, rows, scaling);
}

template <class P>
void multiply(const Block& block) {
  constexpr int64_t kBytesAhead = 4096;
  constexpr int64_t kRowBytes = kPanelStrips<P> * kStrip * kRealBytes;
  const RowTiles<P::kRows> tiles(block.rows);
  // The tiles share out the prefetching of the next panel, so that memory is read at an even rate.
  const int64_t step = (kSteps<P> * kStepBytes + tiles.count - 1) / tiles.count;
  Lookahead ahead{tiles.count == 1 ? block.panel + kBytesAhead : block.next, step};
  const Scaling* scaling = block.scaling;
  for (int64_t index = 0, row = 0; index < tiles.count; row += tiles.rows_of(index++)) {
    const int64_t end = row + tiles.rows_of(index);
    for (int64_t i = row; scaling != nullptr && i < end; ++i) {
      prefetch<kRowBytes>(scaling->out + i * scaling->out_stride);
      if (scaling->addend != nullptr)
        prefetch<kRowBytes>(scaling->addend + i * scaling->addend_stride);
    }
    with_constant<P::kRows>(end - row, [&](auto count) DNNACT_INLINE {
      for (int64_t strip = 0; strip < block.strips; ++strip)
        tile<P, count>(block, row, strip, ahead);
    });
    ahead.from += step * (block.depth / (kSteps<P> * kGroup));
    if constexpr (P::kSaturates) {
      with_constant<kPanelStrips<P>>(block.strips, [&](auto strips) DNNACT_INLINE {
        for (int64_t i = row; i < end; ++i) add_excess<P, strips>(block, i);
      });
    }
    if (scaling != nullptr)
      scale_rows(block.sums, block.sums_stride, block.x.facts, row, end, *scaling);
  }
}

template <class P>
constexpr Multiplier multiplier_of() {
  return {multiply<P>, P::kRows, kPanelStrips<P> * kStrip, P::kSaturates ? take_excess : nullptr,
          P::kName};
}

}  // namespace
}  // namespace dnnact::quantized
