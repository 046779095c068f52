// The running sums of a softmax, and the products that feed them.
#pragma once

#include "math/functions.h"
#include "ops/attention/simd/staging.h"
#include "simd/tiles.h"

namespace dnnact::attention {
namespace {

// exp(x) for x <= 0. It is 0 well before it would be subnormal, as products of those are slow.
template <class V>
DNNACT_FN V odds(V x) {
  return keep(!(x < V(kRealBytes == 4 ? -60 : -600)), math::exp_parts(x).value());
}
DNNACT_FN Reg odds_of(Reg x) { return odds(Single(x)).r[0]; }

// What is subtracted from the scores: their peak, unless all are -inf.
DNNACT_FN Reg shift_for(Reg peak) { return peak == kHidden ? Reg{} : peak; }

struct Sums {
  DNNACT_FN Sums(char* buffer, int64_t rows, int64_t value_depth)
      : width(registers_for(value_depth)),
        parts(buffer),
        peaks(reinterpret_cast<Real*>(parts.take(registers_for(rows)))),
        totals(reinterpret_cast<Real*>(parts.take(registers_for(rows)))),
        values(parts.take(rows * width)) {}
  DNNACT_FN Reg* of(int64_t row) const { return values + row * width; }

  int64_t width;
  Parts parts;
  Real* peaks;
  Real* totals;
  Reg* values;
};

int64_t sums_bytes(int64_t rows, int64_t value_depth) {
  return Sums(nullptr, rows, value_depth).parts.bytes();
}

void merge(const Block& block, char* part_buffer, char* total_buffer) {
  const Sums part(part_buffer, block.count, block.value_depth);
  const Sums all(total_buffer, block.count, block.value_depth);
  for (int64_t row = 0; row < block.count; ++row) {
    if (part.totals[row] == 0) continue;
    const Reg peak = larger(broadcast(all.peaks[row]), broadcast(part.peaks[row]));
    const Reg old = odds_of(all.peaks[row] - shift_for(peak));
    const Reg fresh = odds_of(part.peaks[row] - shift_for(peak));
    all.peaks[row] = peak[0];
    all.totals[row] = all.totals[row] * old[0] + part.totals[row] * fresh[0];
    for (int64_t i = 0; i < all.width; ++i)
      all.of(row)[i] = multiply_add(all.of(row)[i], old, part.of(row)[i] * fresh);
  }
}

void finish(const Block& block, char* buffer) {
  const Sums sums(buffer, block.count, block.value_depth);
  for (int64_t row = 0; row < block.count; ++row) {
    const bool sees_nothing = sums.totals[row] == 0;
    if (rarely(sees_nothing)) __builtin_memset(sums.of(row), 0, sums.width * kRegisterBytes);
    write_row(sums.of(row), broadcast(sees_nothing ? 0 : 1 / sums.totals[row]), block.value_depth,
              block.out, block.rows[row].out);
  }
}

// C = A B, or with `factors`, one for each of a row's registers, C = C factors + A B.
struct Product {
  const char* a;
  int64_t a_stride;
  int64_t a_step;
  Rows b;
  int64_t steps;
  Reg* c;
  int64_t c_stride;  // in registers
  const Reg* factors;
};

template <int kRows, int kWidth>
DNNACT_FN void multiply_tile(const Product& product, int64_t first) {
  OuterProduct<kRows, kWidth> tile;
  tile.template add<PlainFormat>(product.a + first * product.a_stride, product.a_stride,
                                 product.a_step, product.b.data, product.b.stride, product.steps,
                                 [](const auto&) DNNACT_INLINE {});
  const int64_t stride = product.c_stride;
  Reg* c = product.c + first * stride;
  if (const Reg* factors = product.factors; factors != nullptr) {
    tile.each([&](Reg& sum, int row, int j)
                  DNNACT_INLINE { sum = multiply_add(c[row * stride + j], factors[j], sum); });
  }
  tile.each([&](Reg& sum, int row, int j) DNNACT_INLINE { c[row * stride + j] = sum; });
}

// For rows of kWidth registers, in tiles of at most kMost.
template <int kWidth, int kMost = kOuterRows>
__attribute__((noinline)) void multiply(const Product& product, int64_t rows) {
  const RowTiles<kMost> tiles(rows);
  for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.rows_of(tile++)) {
    with_constant<kMost>(tiles.rows_of(tile), [&](auto count) DNNACT_INLINE {
      multiply_tile<count, kWidth>(product, row);
    });
  }
}

}  // namespace
}  // namespace dnnact::attention
