// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/conv/simd/kernel_set.h"
#include "simd/outer_product.h"
#include "simd/tiles.h"

namespace dnnact::conv {

extern const KernelSet DNNACT_KERNEL_SET;

#if DNNACT_LANE_BITS == 32
namespace {

using namespace simd;

constexpr int64_t kStripBytes = kStrip * kRealBytes;
// A turn of the loop takes so many terms. Its own instructions matter where another thread shares
// the core, and most beside a small tile.
constexpr int kTerms = kRegisterBytes == 32 ? 4 : 1;
constexpr int64_t kPositionsAhead = 12;

template <int kRows, int kWidth, class S = Plain>
DNNACT_FN void prefetch_tile(const char* from, int64_t stride) {
  if constexpr (kPrefetchesCached) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i)
      prefetch<kWidth * S::kBytes>(from + (kPositionsAhead + i) * stride);
  }
}

// Computes a tile from this position and filter on. add(tile, x, weight) adds one tap.
template <int kRows, int kWidth, class Out, class Add>
DNNACT_FN void compute_tile(const Run& run, int64_t position, int64_t filter, const Add& add) {
  const int64_t offset = filter * kRealBytes;
  char* const out = run.out + position * run.out_stride + filter * Out::kItemBytes;
  prefetch_tile<kRows, kWidth, Out>(out, run.out_stride);
  OuterProduct<kRows, kWidth> tile;
  const char* bias = run.bias + offset;
  tile.each([&](Reg& sum, int, int j) DNNACT_INLINE { sum = load(bias + j * kRegisterBytes); });
  const char* x = run.x + position * run.x_stride;
  const char* weight = run.weight + filter / kStrip * run.strip_stride;
  for (int64_t row = run.rows; row > 0; --row, x += run.row_step, weight += run.weight_row_step) {
    for (int64_t column = 0; column < run.columns; ++column)
      add(tile, x + column * run.column_step, weight + column * run.depth * kStripBytes);
  }
  if (run.residual != nullptr) {
    const int64_t stride = run.residual_stride;
    const char* residual = run.residual + position * stride + offset;
    tile.each([&](Reg& sum, int i, int j)
                  DNNACT_INLINE { sum += load(residual + i * stride + j * kRegisterBytes); });
  }
  const int64_t stride = run.out_stride;
  const Reg low = broadcast(run.low);
  const Reg high = broadcast(run.high);
  tile.each([&](Reg& sum, int i, int j) DNNACT_INLINE {
    Out::write(out + i * stride + j * Out::kBytes, Single(smaller(larger(sum, low), high)));
  });
}

// In an unrolled loop, GCC would move the sums from register to register, and push some out.
struct InOrder : PlainFormat {
#if DNNACT_REGISTER_BYTES == 32
  static DNNACT_FN Reg accumulate(Reg a, Reg b, Reg sum) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
#endif
};

// It prefetches from `ahead` on, by `step` bytes for each term.
template <int kRows, int kWidth>
void dense_tile(const Run& run, int64_t position, int64_t filter, const char* ahead, int64_t step) {
  const auto add = [&](auto& tile, const char* x, const char* weight) DNNACT_INLINE {
    const int64_t stride = run.x_stride;
    const auto take_term = [&](int i) DNNACT_INLINE {
      tile.template add<InOrder>(x + i * kRealBytes, stride, 0, weight + i * kStripBytes, 0, 1,
                                 [](const auto&) DNNACT_INLINE {});
    };
    const char* const end = weight + run.depth * kStripBytes;
    const char* const unrolled = end - run.depth % kTerms * kStripBytes;
    for (; weight != unrolled;
         weight += kTerms * kStripBytes, x += kTerms * kRealBytes, ahead += kTerms * step) {
      __builtin_prefetch(ahead, 0, 2);
      if (rarely(kTerms * step > 64)) {
#pragma GCC unroll 4
        for (int i = 1; i < kTerms; ++i) __builtin_prefetch(ahead + i * step, 0, 2);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kTerms; ++i) take_term(i);
    }
    for (; weight != end; weight += kStripBytes, x += kRealBytes, ahead += step) {
      __builtin_prefetch(ahead, 0, 2);
      take_term(0);
    }
  };
  compute_tile<kRows, kWidth, Plain>(run, position, filter, add);
}

template <int kRows, int kWidth, class In, class Out>
void depthwise_tiles(const Run& run, int64_t position, int64_t filter, int64_t end) {
  const int64_t stride = run.x_stride;
  const auto add = [&](auto& tile, const char* x, const char* weight) DNNACT_INLINE {
    Reg taps[kWidth];
#pragma GCC unroll 4
    for (int j = 0; j < kWidth; ++j) taps[j] = in_register(load(weight + j * kRegisterBytes));
    x += filter * In::kItemBytes;
    tile.each([&](Reg& sum, int i, int j) DNNACT_INLINE {
      sum = multiply_add(In::template read<Single>(x + i * stride + j * In::kBytes).r[0], taps[j],
                         sum);
    });
  };
  // The lines before have read the other inputs. A stride leaves a square of new ones.
  const char* last_row = run.x + position * stride + (run.rows - 1) * run.row_step;
  for (; filter < end; filter += kStrip) {
    const char* own = last_row + filter * In::kItemBytes;
    prefetch_tile<kRows, kWidth, In>(own, stride);
    if (stride > run.column_step) {
      prefetch_tile<kRows, kWidth, In>(own + run.column_step, stride);
      prefetch_tile<kRows, kWidth, In>(own - run.row_step, stride);
      prefetch_tile<kRows, kWidth, In>(own - run.row_step + run.column_step, stride);
    }
    compute_tile<kRows, kWidth, Out>(run, position, filter, add);
  }
}

// Calls use(rows, width), both as constants.
template <class Use>
DNNACT_FN void with_tile_size(int64_t positions, int64_t filters, const Use& use) {
  with_constant<kOuterRows>(positions, [&](auto rows) DNNACT_INLINE {
    with_constant<kStripRegisters>(filters / kLanes,
                                   [&](auto width) DNNACT_INLINE { use(rows, width); });
  });
}

// A strip of the weight stays in the cache while the positions pass by. The tiles share out
// the prefetching, so that memory is read at an even rate.
void dense(const Run& run) {
  const RowTiles<kOuterRows> tiles(run.positions);
  const int64_t strips = (run.filters + kStrip - 1) / kStrip;
  const int64_t step = run.is_weight_cached ? (kOuterRows * kRealBytes + strips - 1) / strips
                                            : (kStripBytes + tiles.count - 1) / tiles.count;
  const char* ahead = run.x + run.positions * run.x_stride;
  const int64_t share = step * run.rows * run.columns * run.depth;
  for (int64_t filter = 0; filter < run.filters; filter += kStrip) {
    if (!run.is_weight_cached) ahead = run.weight + (filter / kStrip + 1) * run.strip_stride;
    for (int64_t i = 0, at = 0; i < tiles.count; at += tiles.rows_of(i++), ahead += share) {
      with_tile_size(tiles.rows_of(i), run.filters - filter,
                     [&](auto rows, auto width)
                         DNNACT_INLINE { dense_tile<rows, width>(run, at, filter, ahead, step); });
    }
  }
}

// It is bound by memory, so it goes through the images in their order.
template <class In, class Out>
void depthwise_between(const Run& run) {
  const RowTiles<kOuterRows> tiles(run.positions);
  const int64_t whole = run.filters / kStrip * kStrip;
  for (int64_t i = 0, at = 0; i < tiles.count; at += tiles.rows_of(i++)) {
    const auto cover = [&](int64_t first, int64_t end) DNNACT_INLINE {
      if (first == end) return;
      with_tile_size(tiles.rows_of(i), end - first, [&](auto rows, auto width) DNNACT_INLINE {
        depthwise_tiles<rows, width, In, Out>(run, at, first, end);
      });
    };
    cover(0, whole);
    cover(whole, run.filters);
  }
}

void depthwise(const Run& run) {
  const auto from = [&](auto in) DNNACT_INLINE {
    run.out_dtype == DType::kFloat32 ? depthwise_between<decltype(in), Plain>(run)
                                     : depthwise_between<decltype(in), BFloat16>(run);
  };
  run.x_dtype == DType::kFloat32 ? from(Plain{}) : from(BFloat16{});
}

}  // namespace

const KernelSet DNNACT_KERNEL_SET = {dense, depthwise, kLanes, kStrip, kOuterRows};
#else
const KernelSet DNNACT_KERNEL_SET = {};
#endif

}  // namespace dnnact::conv
