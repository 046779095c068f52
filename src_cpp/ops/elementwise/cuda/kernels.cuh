// The kernels of one pass of one operation. Shapes are arguments, so none needs a recompile.
#pragma once

#include "cuda/pack.cuh"

#include "ops/elementwise/cuda/arguments.h"
#include "ops/elementwise/formulas/list.h"
#include "ops/elementwise/formulas/random.h"

namespace dnnact::elementwise::gpu {

using namespace cuda;

struct Offsets {
  long long of[kSlots];
};

// Adds the offsets of pack `index` over `rank` axes. The slowest axis needs no division, and the
// others multiply instead.
DNNACT_DEVICE Offsets locate(const Arguments& args, int first_axis, int rank,
                             unsigned long long index, Offsets offsets) {
#pragma unroll 1
  for (int i = 0; i < rank; ++i) {
    const DeviceAxis& axis = args.axes[first_axis + i];
    const unsigned long long rest =
        i + 1 == rank ? 0 : (__umul64hi(index, axis.magic) + index) >> axis.shift;
    const long long position = index - rest * axis.size;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) offsets.of[slot] += position * axis.strides[slot];
    index = rest;
  }
  return offsets;
}

// T is the compute type; the others are the slots' storage types.
template <int kRow, int kPassIndex, class T, class Incoming, class X, class Y, class OutX,
          class OutY>
struct Kernels {
  using F = typename formulas::Nth<kRow, formulas::All<T>>::Type;
  static constexpr auto kPass = static_cast<Pass>(kPassIndex);
  static constexpr bool kReadsY = F::kPairing != formulas::Pairing::kNone;
  static constexpr bool kRandom = F::kPairing == formulas::Pairing::kRandom;
  static constexpr bool kWritesY = kReadsY && !kRandom && kPass == Pass::kBackward;

  template <int kWidth>
  struct Results {
    T x[kWidth];
    T y[kWidth];
  };

  template <class Item, int kWidth>
  static DNNACT_DEVICE Pack<Item, kWidth> fetch(const Arguments& args, int slot,
                                                const Offsets& at) {
    if (args.data[slot] == nullptr) return {};
    return load<Item, kWidth>(args.data[slot] + at.of[slot], args.steps[slot]);
  }

  template <class Item>
  static DNNACT_DEVICE T value(const Arguments& args, int slot, Item item) {
    return args.data[slot] != nullptr ? T(widen(item)) : T(args.numbers[slot]);
  }

  // Computes one pack and stores each result, except that of `summed_slot`.
  template <int kWidth>
  static DNNACT_DEVICE Results<kWidth> apply(const Arguments& args, const Offsets& at,
                                             int summed_slot) {
    // All loads are issued before the first is used.
    Pack<Incoming, kWidth> incoming{};
    Pack<Y, kWidth> y{};
    if constexpr (kPass != Pass::kForward) incoming = fetch<Incoming, kWidth>(args, 0, at);
    const Pack<X, kWidth> x = fetch<X, kWidth>(args, 1, at);
    if constexpr (kReadsY && !kRandom) y = fetch<Y, kWidth>(args, 2, at);

    const F formula = formulas::bind<F>(T(args.reals[0]), T(args.reals[1]));
    Results<kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const T second = kRandom ? T(formulas::uniform(args.random_key, at.of[2] + i * args.steps[2]))
                               : value(args, 2, y.items[i]);
      const formulas::Gradients<T> both = formulas::evaluate<kPass>(
          formula, value(args, 0, incoming.items[i]), value(args, 1, x.items[i]), second);
      results.x[i] = both.x;
      results.y[i] = both.y;
    }
    if (summed_slot != 3 && args.data[3] != nullptr) {
      store<OutX, kWidth>(args.data[3] + at.of[3], results.x, args.accumulate);
    }
    if (kWritesY && summed_slot != 4 && args.data[4] != nullptr) {
      store<OutY, kWidth>(args.data[4] + at.of[4], results.y, args.accumulate);
    }
    return results;
  }

  static DNNACT_DEVICE long long thread_index() {
    return static_cast<long long>(blockIdx.x) * kBlockThreads + threadIdx.x;
  }

  // One aligned axis of any length: the threads after the last whole pack take an element each.
  template <int kWidth>
  static DNNACT_DEVICE void flat(const Arguments& args) {
    const long long packs = args.kept_count / kWidth;
    const long long index = thread_index();
    const long long element = index < packs ? index * kWidth : packs * kWidth + (index - packs);
    Offsets at;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) at.of[slot] = element * args.steps[slot];
    if (index < packs) {
      apply<kWidth>(args, at, 0);
    } else if (element < args.kept_count) {
      apply<1>(args, at, 0);
    }
  }

  template <int kWidth>
  static DNNACT_DEVICE void map(const Arguments& args) {
    const long long index = thread_index();
    if (index < args.kept_count) apply<kWidth>(args, locate(args, 0, args.kept_rank, index, {}), 0);
  }

  // Neighbouring threads always lie along the fastest axis, whether it is summed (rows) or kept
  // (columns), so accesses coalesce, and a short one leaves room for many rows in a block.
  template <int kWidth>
  static DNNACT_DEVICE void sum(const Arguments& args) {
    const bool rows = args.sums_rows;
    const int fast_lanes = 1 << args.fast_lanes_log2;
    const int slow_lanes = kBlockThreads >> args.fast_lanes_log2;
    const int fast = threadIdx.x & (fast_lanes - 1);
    const int slow = threadIdx.x >> args.fast_lanes_log2;
    const long long kept = static_cast<long long>(blockIdx.x) * (rows ? slow_lanes : fast_lanes) +
                           (rows ? slow : fast);
    const bool inside = kept < args.kept_count;
    const Offsets base = locate(args, 0, args.kept_rank, kept, {});

    T sums[kWidth] = {};
    T errors[kWidth] = {};
    const long long start = blockIdx.y * args.part_length;
    const long long stop = start + args.part_length;
    const long long end = !inside ? 0 : stop < args.summed_count ? stop : args.summed_count;
#pragma unroll 1
    for (long long i = start + (rows ? fast : slow); i < end; i += rows ? fast_lanes : slow_lanes) {
      const Results<kWidth> terms = apply<kWidth>(
          args, locate(args, args.kept_rank, args.summed_rank, i, base), args.summed_slot);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {  // Kahan's sum
        const T term = (args.summed_slot == 3 ? terms.x[j] : terms.y[j]) - errors[j];
        const T total = sums[j] + term;
        errors[j] = math::keep(math::is_finite(total), (total - sums[j]) - term);
        sums[j] = total;
      }
    }

    const bool writes = inside && (rows ? fast : slow) == 0;
    if (rows) {
#pragma unroll
      for (int j = 1; j < kWidth; ++j) sums[0] += sums[j];
      add_across_threads<1>(sums, 1, fast_lanes);
      if (writes) write_sums<1>(args, base, sums);
    } else {
      add_across_threads<kWidth>(sums, fast_lanes, kBlockThreads);
      if (writes) write_sums<kWidth>(args, base, sums);
    }
  }

  // A butterfly over the threads whose indices differ in the bits from `gap` up to `end`.
  template <int kWidth>
  static DNNACT_DEVICE void add_across_threads(T* sums, int gap, int end) {
    __shared__ T exchange[kWidth][kBlockThreads];
    for (; gap < end && gap < kWarpThreads; gap *= 2) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums[j] += __shfl_xor_sync(0xffffffffU, sums[j], gap);
    }
    for (; gap < end; gap *= 2) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) exchange[j][threadIdx.x] = sums[j];
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums[j] += exchange[j][threadIdx.x ^ gap];
      __syncthreads();
    }
  }

  template <int kWidth>
  static DNNACT_DEVICE void write_sums(const Arguments& args, const Offsets& base, const T* sums) {
    char* to = args.summed_slot == 3 ? args.data[3] + base.of[3] : args.data[4] + base.of[4];
    if (args.part_bytes != 0) {
      store<T, kWidth>(to + blockIdx.y * args.part_bytes, sums, false);
    } else if (args.summed_slot == 3) {
      store<OutX, kWidth>(to, sums, args.accumulate);
    } else {
      store<OutY, kWidth>(to, sums, args.accumulate);
    }
  }

  // The second pass, over partial sums.
  template <class Out>
  using Combine = Kernels<formulas::kIdentityRow, 0, T, T, T, T, Out, Out>;
  static DNNACT_DEVICE void combine_x(const Arguments& args) {
    Combine<OutX>::template sum<1>(args);
  }
  static DNNACT_DEVICE void combine_y(const Arguments& args) {
    Combine<OutY>::template sum<1>(args);
  }
};

}  // namespace dnnact::elementwise::gpu

// Without a least number of blocks, ptxas spills a few registers to reach a higher occupancy.
#define DNNACT_KERNEL(name, body)                                                          \
  extern "C" __global__ void __launch_bounds__(dnnact::elementwise::gpu::kBlockThreads, 2) \
      name(const __grid_constant__ dnnact::elementwise::gpu::Arguments args) {             \
    body(args);                                                                            \
  }
