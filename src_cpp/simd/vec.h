// The value type of the formulas on the CPU (see math/value.h): a few registers that move in
// step, so that their dependency chains hide each other's latency.
#pragma once

#include "simd/registers.h"

namespace dnnact::simd {
namespace {

template <int... I>
struct MaskOf {
  Flags r[sizeof...(I)];

  friend DNNACT_FN MaskOf operator&(MaskOf a, MaskOf b) { return {{(a.r[I] & b.r[I])...}}; }
  friend DNNACT_FN MaskOf operator|(MaskOf a, MaskOf b) { return {{(a.r[I] | b.r[I])...}}; }
  friend DNNACT_FN MaskOf operator!(MaskOf a) { return {{~a.r[I]...}}; }
  friend DNNACT_FN bool any(MaskOf a) { return any_set((a.r[I] | ...)); }
};

template <int... I>
struct VecOf {
  using Lane = Real;
  using V = VecOf;
  using Mask = MaskOf<I...>;
  static constexpr bool kFusedMad = kHasFma;
  static constexpr int64_t kCount = sizeof...(I) * kLanes;

  Reg r[sizeof...(I)];

  DNNACT_FN explicit VecOf(Real value) : r{(static_cast<void>(I), broadcast(value))...} {}
  DNNACT_FN explicit VecOf(decltype(static_cast<void>(I), Reg{})... parts) : r{parts...} {}

  static DNNACT_FN V repeating(Reg part) { return V((static_cast<void>(I), part)...); }

  // For storage.h.
  template <class Stored, Reg (*kWiden)(Stored)>
  static DNNACT_FN V read(const char* from) {
    const Stored parts[] = {load<Stored>(from + I * sizeof(Stored))...};  // braces keep the order
    return V(kWiden(parts[I])...);
  }
  template <class Stored, Stored (*kNarrow)(Reg)>
  DNNACT_FN void write(char* to, bool streaming) const {
    const Stored parts[] = {kNarrow(r[I])...};
    if (streaming) {
      (stream(to + I * sizeof(Stored), parts[I]), ...);
    } else {
      (store(to + I * sizeof(Stored), parts[I]), ...);
    }
  }

  DNNACT_FN Reg sum_of_registers() const { return (r[I] + ...); }

  friend DNNACT_FN V operator-(V a) { return V(-a.r[I]...); }
  friend DNNACT_FN V operator+(V a, V b) { return V((a.r[I] + b.r[I])...); }
  friend DNNACT_FN V operator-(V a, V b) { return V((a.r[I] - b.r[I])...); }
  friend DNNACT_FN V operator*(V a, V b) { return V((a.r[I] * b.r[I])...); }
  friend DNNACT_FN V operator/(V a, V b) { return V((a.r[I] / b.r[I])...); }
  friend DNNACT_FN Mask operator<(V a, V b) { return {{(a.r[I] < b.r[I])...}}; }
  friend DNNACT_FN Mask operator<=(V a, V b) { return {{(a.r[I] <= b.r[I])...}}; }
  friend DNNACT_FN Mask operator==(V a, V b) { return {{(a.r[I] == b.r[I])...}}; }
  friend DNNACT_FN Mask operator!=(V a, V b) { return {{(a.r[I] != b.r[I])...}}; }
  friend DNNACT_FN Mask operator>(V a, V b) { return b < a; }
  friend DNNACT_FN Mask operator>=(V a, V b) { return b <= a; }

  friend DNNACT_FN V mad(V a, V b, V c) { return V(multiply_add(a.r[I], b.r[I], c.r[I])...); }
  friend DNNACT_FN V where(Mask m, V a, V b) { return V((m.r[I] ? a.r[I] : b.r[I])...); }
  friend DNNACT_FN V keep(Mask m, V a) { return V((Reg)(m.r[I] & (Flags)a.r[I])...); }
  friend DNNACT_FN V at_least(V x, V low) { return V(larger(x.r[I], low.r[I])...); }
  friend DNNACT_FN V at_most(V x, V high) { return V(smaller(x.r[I], high.r[I])...); }
  friend DNNACT_FN Mask is_positive(V x) { return {{((Flags)x.r[I] > 0)...}}; }
  friend DNNACT_FN V root(V x) { return V(root_of(x.r[I])...); }
  friend DNNACT_FN V nearest_integer(V x) { return V(round_to_even(x.r[I])...); }

  friend DNNACT_FN V bits_and(V a, V b) { return V((Reg)((Bits)a.r[I] & (Bits)b.r[I])...); }
  friend DNNACT_FN V bits_or(V a, V b) { return V((Reg)((Bits)a.r[I] | (Bits)b.r[I])...); }
  friend DNNACT_FN V magnitude(V x) { return V((Reg)((Bits)x.r[I] & (~Natural{} >> 1))...); }
  friend DNNACT_FN V with_sign_of(V x, V s) { return bits_or(magnitude(x), bits_and(s, V(-0.0))); }
  friend DNNACT_FN V low_bits_to_exponent(V x) {
    return V((Reg)((Bits)x.r[I] << kFractionBits)...);
  }
  friend DNNACT_FN V exponent_to_low_bits(V x) {
    return V((Reg)((Bits)x.r[I] >> kFractionBits)...);
  }
  friend DNNACT_FN V high_half(V x) {
    return V((Reg)((Bits)x.r[I] & (~Natural{} << (kFractionBits / 2 + 1)))...);
  }

  friend V exact_pow(V x, Real exponent) {
    for (Reg& part : x.r) {
      for (int lane = 0; lane < kLanes; ++lane) part[lane] = __builtin_pow(part[lane], exponent);
    }
    return x;
  }
};

// Four registers measure fastest on AVX2. The baseline takes two, to keep the build short.
#if DNNACT_REGISTER_BYTES == 16
using Vec = VecOf<0, 1>;
#else
using Vec = VecOf<0, 1, 2, 3>;
#endif
using Single = VecOf<0>;
constexpr int64_t kRegisters = Vec::kCount / kLanes;

}  // namespace
}  // namespace dnnact::simd
