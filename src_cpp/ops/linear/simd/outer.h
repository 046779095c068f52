// Tiles of outer products: each element of A is repeated over a strip of B's columns.
#pragma once

#include "ops/linear/simd/formats.h"

namespace dnnact::linear {
namespace {

using Columns = Reg[kStripRegisters];

// Calls also(columns) in each step.
template <class F, int kRows, class Also>
void outer_tile(const Block& block, const char* a, const char* b, int64_t b_stride, int64_t steps,
                char* c, Also also) {
  const int64_t c_stride = block.c_stride;
  const auto in_c = [&](int row, int j)
                        DNNACT_INLINE { return c + row * c_stride + j * kRegisterBytes; };
  OuterProduct<kRows, kStripRegisters> tile;
  if (block.start == Start::kResume)
    tile.each([&](Reg& sum, int row, int j) DNNACT_INLINE { sum = load(in_c(row, j)); });
  tile.template add<F>(a, block.a_row_stride, block.a_depth_stride, b, b_stride, steps, also);
  if (block.start == Start::kAdd)
    tile.each([&](Reg& sum, int row, int j) DNNACT_INLINE { sum = load(in_c(row, j)) + sum; });
  tile.each([&](Reg& sum, int row, int j) DNNACT_INLINE { store(in_c(row, j), sum); });
}

// One row of A is bound by reading B. Its elements stay in registers, and B's rows are read a cache
// line of each at a time.
template <class F>
void outer_row(const Block& block) {
  constexpr int kSteps = kStreams / F::kPerLane;
  constexpr int64_t kRawBytes = kLanes * F::kItemBytes;
  const int64_t b_stride = block.b_stride;
  const bool resumes = block.start == Start::kResume;
  Reg repeated[kSteps];
#pragma GCC unroll 8
  for (int i = 0; i < kSteps; ++i) repeated[i] = F::repeat(block.a + i * block.a_depth_stride);
  char* c = block.c;
  for (const char *b = block.b, *end = b + block.columns * F::kItemBytes; b != end;
       b += kRawBytes, c += kRegisterBytes) {
    Reg sum = resumes ? load(c) : Reg{};
    const bool starts_line = kRawBytes == 64 || reinterpret_cast<uintptr_t>(b) % 64 < kRawBytes;
#pragma GCC unroll 8
    for (int i = 0; i < kStreams && starts_line; ++i) __builtin_prefetch(b + i * b_stride + 256);
#pragma GCC unroll 8
    for (int i = 0; i < kSteps; ++i)
      sum = F::accumulate(repeated[i], F::across(b + i * F::kPerLane * b_stride, b_stride), sum);
    store(c, sum);
  }
}

// For a few rows of B at a time, which stream from memory side by side.
template <class F>
void outer(const Block& block) {
  if (block.rows == 1 && block.depth == kStreams) return outer_row<F>(block);
  const RowTiles<kOuterRows> tiles(block.rows);
  for (int64_t first = 0; first < block.columns; first += kStrip) {
    const int64_t offset = first * F::kItemBytes;
    const auto read_ahead = [ahead = block.next_b + offset,
                             stride = block.b_stride](const Columns&) mutable {
      for (int64_t i = 0; i < F::kPerLane; ++i, ahead += stride)
        prefetch<kStrip * F::kItemBytes>(ahead);
    };
    for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.rows_of(tile++)) {
      with_constant<kOuterRows>(tiles.rows_of(tile), [&](auto count) DNNACT_INLINE {
        outer_tile<F, count>(block, block.a + row * block.a_row_stride, block.b + offset,
                             block.b_stride, block.depth / F::kPerLane,
                             block.c + row * block.c_stride + first * kRealBytes, read_ahead);
      });
    }
  }
}

// A tile's rows of A stay in the first-level cache while the strips, `b_stride` apart, pass by.
template <class F, int kPerLane>
void outer_packed(const Block& block) {
  const RowTiles<kOuterRows> tiles(block.rows);
  for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.rows_of(tile++)) {
    const char* strip = block.b;
    for (int64_t first = 0; first < block.columns; first += kStrip, strip += block.b_stride) {
      with_constant<kOuterRows>(tiles.rows_of(tile), [&](auto count) DNNACT_INLINE {
        outer_tile<F, count>(block, block.a + row * block.a_row_stride, strip, kStrip * kRealBytes,
                             (block.depth + kPerLane - 1) / kPerLane,
                             block.c + row * block.c_stride + first * kRealBytes,
                             [](const Columns&) DNNACT_INLINE {});
      });
    }
  }
}

// The first tile keeps the strip as it widens it, for the others. They share out the prefetching
// of the next strip, so that memory is read at an even rate.
template <class F>
void outer_widening(const Block& block, char* widened) {
  constexpr int64_t kStepBytes = kStrip * F::kItemBytes;
  const RowTiles<kOuterRows> tiles(block.rows);
  const int64_t step = (kStepBytes + tiles.count - 1) / tiles.count;
  const char* ahead = block.next_b;
  for (int64_t tile = 0, row = 0; tile < tiles.count;
       row += tiles.rows_of(tile++), ahead += step * block.depth) {
    const auto keep = [ahead, step, to = widened,
                       keeps = tiles.count > 1](const Columns& columns) mutable {
      __builtin_prefetch(ahead, 0, 2);
      if (kStepBytes > 64 && !keeps) __builtin_prefetch(ahead + 64, 0, 2);
      ahead += step;
#pragma GCC unroll 4
      for (int j = 0; j < kStripRegisters; ++j, to += kRegisterBytes) {
        if (keeps) store(to, columns[j]);
      }
    };
    const auto read_ahead = [ahead, step](const Columns&) mutable {
      __builtin_prefetch(ahead, 0, 2);
      ahead += step;
    };
    const char* a = block.a + row * block.a_row_stride;
    char* c = block.c + row * block.c_stride;
    with_constant<kOuterRows>(tiles.rows_of(tile), [&](auto count) DNNACT_INLINE {
      tile == 0 ? outer_tile<F, count>(block, a, block.b, kStepBytes, block.depth, c, keep)
                : outer_tile<PlainFormat, count>(block, a, widened, kStrip * kRealBytes,
                                                 block.depth, c, read_ahead);
    });
  }
}

template <class F>
void pack(const char* b, int64_t b_stride, int64_t depth, int64_t columns, char* to,
          int64_t to_stride, int64_t strip_stride) {
  constexpr int64_t kStripBytes = kStrip * F::kItemBytes;
  constexpr int64_t kRowsAhead = 6;
  const auto pack_strip = [](const char* from, int64_t stride, char* into) DNNACT_INLINE {
#pragma GCC unroll 4
    for (int j = 0; j < kStripRegisters; ++j)
      store(into + j * kRegisterBytes, F::across(from + j * kLanes * F::kItemBytes, stride));
  };
  for (int64_t k = 0; k < depth; k += F::kPerLane, b += F::kPerLane * b_stride, to += to_stride) {
    const int64_t rows = depth - k < F::kPerLane ? depth - k : F::kPerLane;
    char* into = to;
    for (int64_t first = 0; first < columns; first += kStrip, into += strip_stride) {
      const char* from = b + first * F::kItemBytes;
      for (int64_t i = 0; i < F::kPerLane; ++i)
        prefetch<kStripBytes>(from + (kRowsAhead + i) * b_stride);
      if (usually(first + kStrip <= columns && rows == F::kPerLane)) {
        pack_strip(from, b_stride, into);
        continue;
      }
      char padded[F::kPerLane][kStripBytes] = {};
      const int64_t bytes = (columns - first < kStrip ? columns - first : kStrip) * F::kItemBytes;
      for (int64_t i = 0; i < rows; ++i) __builtin_memcpy(padded[i], from + i * b_stride, bytes);
      pack_strip(padded[0], kStripBytes, into);
    }
  }
}

}  // namespace
}  // namespace dnnact::linear
