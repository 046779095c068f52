// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/elementwise/simd/kernel_set.h"

#include "ops/elementwise/formulas/list.h"
#include "ops/elementwise/formulas/random.h"
#include "ops/elementwise/simd/reshape.h"
#include "ops/elementwise/simd/rows.h"
#include "ops/elementwise/simd/transpose.h"

namespace dnnact::elementwise {
namespace {

static_assert(Vec::kCount <= kLongestBlock && sizeof(Vec) <= kBlockBytes);

// The dtype is a well-predicted branch per block rather than a template argument, which keeps the
// build small and lets one call mix dtypes.
DNNACT_FN Vec read(const Port& port, int64_t index, bool from_memory) {
  const char* from = port.data + index * port.step;
  if (kPrefetchesCached || from_memory) prefetch<sizeof(Vec)>(from + port.ahead);
  return with_storage(port.dtype, [&](auto source) DNNACT_INLINE { return source.read(from); });
}

DNNACT_FN void write(const Port& port, int64_t index, Vec value, bool may_signal) {
  char* to = port.data + index * port.step;
  with_storage(port.dtype, [&](auto target) DNNACT_INLINE {
    if (target.kNeedsQuietNan && rarely(may_signal))
      value = where(math::is_nan(value), math::not_a_number<Vec>(), value);
    if (usually(port.store == Store::kPlain)) return target.write(to, value, false);
    if (port.store == Store::kStream) return target.write(to, value, true);
    if (port.store == Store::kAdd && target.kBytes == Plain::kBytes)
      Plain::write(to, value + Plain::read(to));
  });
}

template <class F, Pass kPass>
DNNACT_FN void loop(const Tile& tile, Real first) {
  constexpr bool kTwoInputs = F::kPairing != formulas::Pairing::kNone;
  constexpr bool kTwoOutputs = kTwoInputs && kPass == Pass::kBackward;
  constexpr bool kReadsIncoming = kPass != Pass::kForward && F::kReadsIncoming;
  const F formula = formulas::bind<F>(first, static_cast<Real>(tile.reals[1]));
  // Local copies, since a store through char* could otherwise change them.
  const Port incoming = tile.ports[0];
  const Port x = tile.ports[1];
  const Port y = tile.ports[2];
  const Port out_x = tile.ports[3];
  const Port out_y = tile.ports[4];
  const int64_t count = tile.count;
  // Only a float32 that is passed on untouched can hide a NaN's whole payload in its lower half.
  const Port& passed_on = kPass == Pass::kForward ? x : incoming;
  const bool may_signal = passed_on.dtype == DType::kFloat32;
  const bool streams = !F::kCheap && out_x.store == Store::kStream;
  for (int64_t i = 0; i < count; i += Vec::kCount) {
    const formulas::Gradients<Vec> result =
        formulas::evaluate<kPass>(formula, kReadsIncoming ? read(incoming, i, streams) : Vec(0),
                                  read(x, i, streams), kTwoInputs ? read(y, i, streams) : Vec(0));
    write(out_x, i, result.x, may_signal);
    if constexpr (kTwoOutputs) write(out_y, i, result.y, may_signal);
  }
}

template <class F, Pass kPass>
void apply(const Tile& tile) {
  const auto first = static_cast<Real>(tile.reals[0]);
  if constexpr (F::kUsuallyOne) {
    if (first == 1) return loop<F, kPass>(tile, 1);
  }
  loop<F, kPass>(tile, first);
}

template <class F>
constexpr Kernel from_output_kernel() {
  if constexpr (F::kFromOutput) return apply<F, Pass::kFromOutput>;
  return nullptr;
}

template <class Wide = formulas::All<Vec>, class Narrow = formulas::All<Single>>
struct Table;
template <class... F, class... Narrow>
struct Table<formulas::List<F...>, formulas::List<Narrow...>> {
  static constexpr RowKernels kRowKernels[] = {row_kernels<F, Narrow>()...};
  static constexpr Kernel kKernels[][3] = {
      {apply<F, Pass::kForward>, apply<F, Pass::kBackward>, from_output_kernel<F>()}...};
};

void draw_uniform(uint64_t key, int64_t index, int64_t stride, char* to, int64_t count) {
  constexpr int64_t kBatch = 16;
  for (int64_t done = 0; done < count; done += kBatch) {
#pragma omp simd
    for (int64_t i = 0; i < kBatch; ++i) {
      reinterpret_cast<Real*>(to)[done + i] = formulas::uniform(key, index + (done + i) * stride);
    }
  }
}

DNNACT_FN Vec::Mask distrusted(Vec x, const Trust& trust) {
  const Vec::Mask outside = !((x >= Vec(trust.low)) & (x <= Vec(trust.high)));
  if (trust.gap_end == 0) return outside;
  const Vec size = magnitude(x);
  return outside |
         (is_positive(size) & (size >= Vec(trust.gap_start)) & (size < Vec(trust.gap_end)));
}

bool all_trusted(const char* values, int64_t count, const Trust& trust) {
  const Trust bounds = trust;
  if (bounds.low == -bounds.high && bounds.gap_end == 0) {
    // As integers, magnitudes keep their order and NaN is the largest.
    Flags largest[kRegisters] = {};
    for (int64_t i = 0; i < count; i += Vec::kCount) {
      const Vec sizes = magnitude(Plain::read(values + i * kRealBytes));
#pragma GCC unroll 4
      for (int64_t j = 0; j < kRegisters; ++j) {
        largest[j] = largest[j] > (Flags)sizes.r[j] ? largest[j] : (Flags)sizes.r[j];
      }
    }
    Flags beyond{};
    for (const Flags part : largest) beyond |= part > (Flags)broadcast(bounds.high);
    return !any_set(beyond);
  }
  for (int64_t i = 0; i < count; i += Vec::kCount) {
    if (any(distrusted(Plain::read(values + i * kRealBytes), bounds))) return false;
  }
  return true;
}

void patch(const char* values, const char* exact, char* results, int64_t count,
           const Trust& trust) {
  for (int64_t at = 0; at < count * kRealBytes; at += sizeof(Vec)) {
    Plain::write(results + at, where(distrusted(Plain::read(values + at), trust),
                                     Plain::read(exact + at), Plain::read(results + at)));
  }
}

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {
    Vec::kCount, kLanes,          Table<>::kKernels, Table<>::kRowKernels, expand, fold,
    add_rows,    add_compensated, draw_uniform,      all_trusted,          patch,  transpose};

}  // namespace dnnact::elementwise
