// Tiles of integer products: each group of a few rows of x is repeated over a strip's columns.
#pragma once

#include "ops/quantized/simd/products.h"
#include "simd/tiles.h"

namespace dnnact::quantized {
namespace {

constexpr int64_t kStrip = kStripRegisters * kLanes;
constexpr int64_t kStepBytes = kStrip * kGroup;
constexpr int kLinesPerStep = (kStepBytes + 63) / 64;

// Where a tile prefetches, moving `step` bytes with each of its own.
struct Lookahead {
  const char* from;
  int64_t step;
};

template <class P, int kRows>
[[gnu::noinline]] void tile(const Block& block, int64_t first_row, const Lookahead& ahead) {
  const int64_t x_stride = block.x.stride;
  const int8_t* x = block.x.values + first_row * x_stride + block.first;
  const int8_t* const end = x + block.depth;
  char* const c = block.sums + first_row * block.sums_stride;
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
    const char* strip = block.strip;
    const char* next = ahead.from;
    const int64_t next_step = ahead.step;
    do {
#pragma GCC unroll 4
      for (int line = 0; line < decltype(lines)::value; ++line)
        __builtin_prefetch(next + 64 * line, 0, 2);
      Bits weights[kStripRegisters];
#pragma GCC unroll 4
      for (int j = 0; j < kStripRegisters; ++j) weights[j] = load<Bits>(strip + j * kRegisterBytes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Bits repeated = load<Natural>(x + row * x_stride) + Bits{};
#pragma GCC unroll 4
        for (int j = 0; j < kStripRegisters; ++j) P::add(sums[row][j], weights[j], repeated);
      }
      strip += kStepBytes;
      next += next_step;
    } while ((x += kGroup) != end);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int j = 0; j < kStripRegisters; ++j)
        store(c + row * c_stride + j * kRegisterBytes, sums[row][j]);
    }
  };
  kLinesPerStep > 1 && ahead.step > 64 ? walk(std::integral_constant<int, kLinesPerStep>{})
                                       : walk(std::integral_constant<int, 1>{});
}

template <class P>
DNNACT_FN void add_excess(const Block& block, int64_t row) {
  const Excess* excess = block.x.excess + row * block.x.excess_stride;
  const int64_t first = block.first / kGroup;
  const int64_t end = first + block.depth / kGroup;
  while (excess->group < first) ++excess;
  char* c = block.sums + row * block.sums_stride;
  Bits sums[kStripRegisters];
#pragma GCC unroll 4
  for (int j = 0; j < kStripRegisters; ++j) sums[j] = load<Bits>(c + j * kRegisterBytes);
  for (; excess->group < end; ++excess) {
    const Bits repeated = (Natural{excess->second} << 8 | Natural{excess->fourth} << 24) + Bits{};
    const char* step = block.strip + (excess->group - first) * kStepBytes;
#pragma GCC unroll 4
    for (int j = 0; j < kStripRegisters; ++j)
      P::add(sums[j], load<Bits>(step + j * kRegisterBytes), repeated);
  }
#pragma GCC unroll 4
  for (int j = 0; j < kStripRegisters; ++j) store(c + j * kRegisterBytes, sums[j]);
}

DNNACT_FN void scale_row(const char* sums, float row_scale, int64_t row, const Scaling& scaling) {
  const char* addend =
      scaling.addend != nullptr ? scaling.addend + row * scaling.addend_stride : nullptr;
  const char* bias = scaling.bias;
  const auto* scales = reinterpret_cast<const char*>(scaling.scales);
  char* out = scaling.out + row * scaling.out_stride;
  const auto values = [&](int64_t at, const auto& read) DNNACT_INLINE {
    Reg y = __builtin_convertvector((Flags)read(sums + at), Reg) * (row_scale * read(scales + at));
    if (addend != nullptr) y += read(addend + at);
    return bias != nullptr ? y + read(bias + at) : y;
  };
  const int64_t rest = scaling.columns % kLanes;
  const int64_t whole = (scaling.columns - rest) * kRealBytes;
  for (int64_t at = 0; at < whole; at += kRegisterBytes)
    store(out + at, values(at, [](const char* from) DNNACT_INLINE { return load(from); }));
  if (usually(rest == 0)) return;
  const auto read_rest = [rest](const char* from) DNNACT_INLINE { return load_first(from, rest); };
  store_first(out + whole, values(whole, read_rest), rest);
}

void scale(const char* sums, int64_t stride, const RowFacts* facts, int64_t rows,
           const Scaling& scaling) {
  for (int64_t row = 0; row < rows; ++row)
    scale_row(sums + row * stride, facts[row].scale, row, scaling);
}

template <class P>
void multiply(const Block& block) {
  constexpr int64_t kBytesAhead = 4096;
  const RowTiles<P::kRows> tiles(block.rows);
  // The tiles share out the prefetching of the next strip, so that memory is read at an even rate.
  const int64_t step = (kStepBytes + tiles.count - 1) / tiles.count;
  Lookahead ahead{tiles.count == 1 ? block.strip + kBytesAhead : block.next, step};
  const Scaling* scaling = block.scaling;
  for (int64_t index = 0, row = 0; index < tiles.count; ++index) {
    const int64_t end = row + tiles.rows_of(index);
    for (int64_t i = row; scaling != nullptr && i < end; ++i) {
      prefetch<kStrip * kRealBytes>(scaling->out + i * scaling->out_stride);
      if (scaling->addend != nullptr)
        prefetch<kStrip * kRealBytes>(scaling->addend + i * scaling->addend_stride);
    }
    with_constant<P::kRows>(end - row,
                            [&](auto count) DNNACT_INLINE { tile<P, count>(block, row, ahead); });
    ahead.from += step * (block.depth / kGroup);
    for (; row < end; ++row) {
      if constexpr (P::kSaturates) add_excess<P>(block, row);
      if (scaling != nullptr)
        scale_row(block.sums + row * block.sums_stride, block.x.facts[row].scale, row, *scaling);
    }
  }
}

template <class P>
constexpr Multiplier multiplier_of() {
  return {multiply<P>, P::kRows, P::kSaturates ? take_excess : nullptr, P::kName};
}

}  // namespace
}  // namespace dnnact::quantized
