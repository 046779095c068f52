// Attention's two products in 16-bit integers, for a model that has a precision. One instruction
// then multiplies twice as many terms. Each query, key and value has a scale of its own, so none is
// rounded by the size of another that it may not even see.
#pragma once

#include "ops/attention/simd/sums.h"

namespace dnnact::attention {
namespace {

#if DNNACT_LANE_BITS == 32 && defined(__AVX2__)
#define DNNACT_HAS_WORDS 1

// Older toolchains cannot assemble AVX-VNNI.
#if DNNACT_REGISTER_BYTES == 64 || __GNUC__ >= 11 || __clang_major__ >= 12
constexpr bool kIsVnniBuilt = true;
#else
constexpr bool kIsVnniBuilt = false;
#endif

// Rounding adds at most half a unit for each key, so a query's odds add up to less than 2^15. Times
// a value, that fits in 32 bits.
constexpr float kValueRange = 32767;
constexpr float kOddsTotal = 32767 - kKeyBlock;
// Keeps a range over a size finite.
constexpr float kLeastSize = 1e-33F;

// Of queries and keys, so that no sum of their products passes 2^31.
DNNACT_FN float score_range(int64_t depth) {
  const double root = __builtin_sqrt(static_cast<double>(INT32_MAX) / static_cast<double>(depth));
  return static_cast<float>(least(static_cast<int64_t>(root), 32767));
}

// Compared as integers, a NaN is the largest size of all.
DNNACT_FN Flags larger_size(Flags size, Flags x) {
  x &= 0x7fffffff;
  return x > size ? x : size;
}

// What brings a size to the range, and the scale that brings it back, which is NaN unless the size
// is finite.
struct Rounding {
  DNNACT_FN Rounding(Reg size, float range)
      : factor(range / larger(size, broadcast(kLeastSize))),
        scale(larger(size, broadcast(kLeastSize)) * (1 / range) + size * 0) {}
  Reg factor;
  Reg scale;
};

DNNACT_FN Reg paired(Reg first, Reg second) {
  return (Reg)(((Bits)nearest_integers(first) & 0xffff) | (Bits)nearest_integers(second) << 16);
}

DNNACT_FN Rounding rounding_of_row(const Reg* row, int64_t width, float range) {
  Flags size{};
  for (int64_t i = 0; i < width; ++i) size = larger_size(size, (Flags)row[i]);
  return {(Reg)across_lanes(size, larger_size), range};
}

// In place, each row's words at its start.
void round_keys(Reg* rows, int64_t count, int64_t depth, float* scales) {
  using Words = int16_t __attribute__((vector_size(kRegisterBytes / 2)));
  const int64_t width = registers_for(depth);
  const float range = score_range(depth);
  for (int64_t key = 0; key < count; ++key, rows += width) {
    const Rounding rounding = rounding_of_row(rows, width, range);
    scales[key] = rounding.scale[0];
    for (int64_t i = 0; i < width; ++i) {
      store(reinterpret_cast<char*>(rows) + i * sizeof(Words),
            __builtin_convertvector(nearest_integers(rows[i] * rounding.factor), Words));
    }
  }
}

// In place. Each even row gets its own words beside those of the next.
void round_values(Reg* rows, int64_t count, int64_t depth, float* scales) {
  const int64_t width = registers_for(depth);
  for (int64_t key = 0; key < count; key += 2, rows += 2 * width) {
    const Reg* next = key + 1 < count ? rows + width : rows;
    const Rounding first = rounding_of_row(rows, width, kValueRange);
    const Rounding second = rounding_of_row(next, width, kValueRange);
    scales[key] = first.scale[0];
    scales[key + 1] = second.scale[0];
    for (int64_t i = 0; i < width; ++i)
      rows[i] = paired(rows[i] * first.factor, next[i] * second.factor);
  }
}

// Takes a register of queries in each of `count` rows that lie `stride` apart, and leaves pairs of
// words in the first half of the rows.
DNNACT_FN void pair_rows(Reg* rows, int64_t count, int64_t stride, Reg factor) {
  for (int64_t i = 0; i < count / 2; ++i)
    rows[i * stride] = paired(rows[2 * i * stride] * factor, rows[(2 * i + 1) * stride] * factor);
  if (count % 2 != 0) rows[count / 2 * stride] = paired(rows[(count - 1) * stride] * factor, Reg{});
}

// These two do that, and give the scales.
DNNACT_FN Reg round_queries(Reg* rows, int64_t count, int64_t stride) {
  Flags size{};
  for (int64_t i = 0; i < count; ++i) size = larger_size(size, (Flags)rows[i * stride]);
  const Rounding rounding((Reg)size, score_range(count));
  pair_rows(rows, count, stride, rounding.factor);
  return rounding.scale;
}

// The odds take in their values' scales.
DNNACT_FN Reg round_odds(Reg* rows, int64_t count, int64_t stride, const float* scales) {
  const auto weigh = [&](int64_t i) DNNACT_INLINE { return rows[i * stride] *= scales[i]; };
  // The first key may be there only to fill its pair, and then its value must not count.
  Reg even = rows[0] = rows[0] == 0 ? Reg{} : rows[0] * scales[0];
  Reg odd = count % 2 == 0 ? weigh(count - 1) : Reg{};
  for (int64_t i = 1; i + 1 < count; i += 2) {
    odd += weigh(i);
    even += weigh(i + 1);
  }
  const Rounding rounding(even + odd, kOddsTotal);
  pair_rows(rows, count, stride, rounding.factor);
  return rounding.scale;
}

// A format for OuterProduct, whose registers only carry the bits.
template <bool kHasVnni>
struct WordPairs : PlainFormat {
  static DNNACT_FN Reg accumulate(Reg a, Reg b, Reg sum) {
    if constexpr (!kHasVnni) {
      Reg pairs;
      asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(pairs)
                   : "v"(a), "v"(b));
    } else if constexpr (kRegisterBytes == 64) {
      asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else {
      asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    }
    return sum;
  }
};

// As a Product whose A and B hold pairs of words. Its sums are first multiplied by their scales.
struct WordProduct : Product {
  const float* row_scales;  // null if there are `factors`
  const Reg* lane_scales;
};

template <bool kHasVnni, int kRows, int kWidth>
DNNACT_FN void multiply_word_tile(const WordProduct& product, int64_t first) {
  OuterProduct<kRows, kWidth> tile;
  tile.template add<WordPairs<kHasVnni>>(product.a + first * product.a_stride, product.a_stride,
                                         product.a_step, product.b.data, product.b.stride,
                                         product.steps, [](const auto&) DNNACT_INLINE {});
  const int64_t stride = product.c_stride;
  Reg* c = product.c + first * stride;
  const Reg* scales = product.lane_scales;
  const auto real = [](Reg sum) DNNACT_INLINE { return __builtin_convertvector((Flags)sum, Reg); };
  if (const Reg* factors = product.factors; factors != nullptr) {
    tile.each([&](Reg& sum, int row, int j) DNNACT_INLINE {
      c[row * stride + j] = multiply_add(c[row * stride + j], factors[j], real(sum) * scales[j]);
    });
  } else {
    const float* row_scales = product.row_scales + first;
    tile.each([&](Reg& sum, int row, int j)
                  DNNACT_INLINE { c[row * stride + j] = real(sum) * row_scales[row] * scales[j]; });
  }
}

template <bool kHasVnni, int kWidth>
__attribute__((noinline)) void multiply_word_tiles(const WordProduct& product, int64_t rows) {
  const RowTiles<kOuterRows> tiles(rows);
  for (int64_t tile = 0, row = 0; tile < tiles.count; row += tiles.rows_of(tile++)) {
    with_constant<kOuterRows>(tiles.rows_of(tile), [&](auto count) DNNACT_INLINE {
      multiply_word_tile<kHasVnni, count, kWidth>(product, row);
    });
  }
}

template <int kWidth>
DNNACT_FN void multiply_words(Products products, const WordProduct& product, int64_t rows) {
  products == Products::kWordsWithVnni ? multiply_word_tiles<kIsVnniBuilt, kWidth>(product, rows)
                                       : multiply_word_tiles<false, kWidth>(product, rows);
}

#else
#define DNNACT_HAS_WORDS 0
#endif

}  // namespace
}  // namespace dnnact::attention
