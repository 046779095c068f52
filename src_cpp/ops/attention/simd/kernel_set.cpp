#include "ops/attention/simd/kernel_set.h"

#include <cfloat>
#include <cmath>
#include <cstring>

#include "ops/elementwise/copy.h"
#include "runtime/isa.h"

namespace dnnact::attention {
namespace {

// From this size on, a score is lost when it is added to a term even in float64.
constexpr double kAbsorbing = 0x1p56;
// As absorbing in float32, and still above the lowest float.
constexpr float kTie = -FLT_MAX / 2;

double term_at(const char* from, const Operand& mask, int64_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, from + index * mask.step, sizeof bits);
  if (mask.byte_swapped) bits = __builtin_bswap64(bits);
  double term = 0;
  std::memcpy(&term, &bits, sizeof term);
  return term;
}

}  // namespace

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

void convert(const char* from, const Operand& source, char* to, const Operand& target, int64_t rows,
             int64_t columns) {
  const auto view = [&](char* data, const Operand& of) {
    return View{{of.dtype, {rows, columns}, {of.row_stride, of.step}}, data, of.byte_swapped};
  };
  elementwise::copy_alone(view(const_cast<char*>(from), source), view(to, target));
}

double mask_peak(const char* from, const Operand& mask, int64_t count) {
  double peak = -HUGE_VAL;
  for (int64_t i = 0; i < count; ++i) peak = std::max(peak, term_at(from, mask, i));
  return std::isfinite(peak) ? peak : 0;
}

void narrow_mask(const char* from, const Operand& mask, int64_t count, double peak, float* to) {
  const bool absorbs = std::abs(peak) >= kAbsorbing;
  for (int64_t i = 0; i < count; ++i) {
    const double term = term_at(from, mask, i);
    if (!std::isfinite(term)) {
      to[i] = static_cast<float>(term);
    } else if (absorbs) {
      to[i] = term == peak ? kTie : -FLT_MAX;
    } else {
      to[i] = static_cast<float>(std::clamp<double>(term - peak, -FLT_MAX, FLT_MAX));
    }
  }
}

}  // namespace dnnact::attention
