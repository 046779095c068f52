// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/pooling/simd/kernel_set.h"
#include "simd/storage.h"

namespace dnnact::pooling {
namespace {

using namespace simd;

// Each row is reduced apart, which bounds the rounding error of a large mean.
template <bool kIsMean, class V, class Read>
DNNACT_FN V reduce(const Window& window, const char* start, const Read& read) {
  const V none(kIsMean ? Real{0} : static_cast<Real>(-__builtin_inf()));
  const auto join = [](V so_far, V x) {
    // NOLINTNEXTLINE(misc-redundant-expression): it finds NaN
    return kIsMean ? so_far + x : where((x > so_far) | (x != x), x, so_far);
  };
  V total = none;
  for (int64_t row = 0; row < window.rows; ++row) {
    V own = kIsMean ? none : total;
    for (int64_t column = 0; column < window.columns; ++column)
      own = join(own, read(start + row * window.row_stride + column * window.column_stride));
    total = kIsMean ? total + own : own;
  }
  return kIsMean ? total / V(static_cast<Real>(window.divisor)) : total;
}

template <bool kIsMean>
void pool(const Window& window, char* out) {
  with_storage(window.dtype, [&](auto storage) {
    using Stored = decltype(storage);
    const int64_t bytes = window.channels * Stored::kItemBytes;
    const auto read_vec = [](const char* from) { return Stored::template read<Vec>(from); };
    const auto read_single = [](const char* from) { return Stored::template read<Single>(from); };
    int64_t at = 0;
    for (; at + kRegisters * Stored::kBytes <= bytes; at += kRegisters * Stored::kBytes)
      Stored::write(out + at, reduce<kIsMean, Vec>(window, window.start + at, read_vec), false);
    for (; at + Stored::kBytes <= bytes; at += Stored::kBytes)
      Stored::write(out + at, reduce<kIsMean, Single>(window, window.start + at, read_single));
    if (at == bytes) return;
    char last[Stored::kBytes] = {};
    const auto read_rest = [&](const char* from) {
      __builtin_memcpy(last, from, bytes - at);
      return read_single(last);
    };
    Stored::write(last, reduce<kIsMean, Single>(window, window.start + at, read_rest));
    __builtin_memcpy(out + at, last, bytes - at);
  });
}

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {pool<false>, pool<true>};

}  // namespace dnnact::pooling
