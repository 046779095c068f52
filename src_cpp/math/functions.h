// The few elementary functions that the formulas need. Each keeps NaN.
#pragma once

#include "math/polynomials.h"
#include "math/value.h"

namespace dnnact::math {

constexpr double kLog2E = 1.4426950408889634;
constexpr double kLn2 = 0.6931471805599453;
constexpr double kMillsShift = 3;

template <class V>
constexpr double kLargest = kSingle<V> ? 3.4028234663852886e38 : 1.7976931348623157e308;
template <class V>
constexpr double kLeastNormal = kSingle<V> ? 1.1754943508222875e-38 : 2.2250738585072014e-308;
template <class V>
constexpr double kExponentBias = kSingle<V> ? 127 : 1023;
// Adding this rounds to an integer, which then sits in the low bits.
template <class V>
constexpr double kRounder = kSingle<V> ? 0x1.8p23 : 0x1.8p52;
// At these arguments the power of two in exp is exactly 0 and exactly infinity.
template <class V>
constexpr double kExpFloor = kSingle<V> ? -88.0 : -709.0;
template <class V>
constexpr double kExpCeiling = kSingle<V> ? 88.7 : 709.7;

template <class V>
DNNACT_FN V clamp(V x, V low, V high) {
  return at_most(at_least(x, low), high);
}

// 2^n for an integer n in [-bias, bias + 1]; the ends give 0 and infinity.
template <class V>
DNNACT_FN V power_of_two(V n) {
  return low_bits_to_exponent(n + V(kRounder<V> + kExponentBias<V>));
}

template <class V>
DNNACT_FN V infinity() {
  return power_of_two(V(kExponentBias<V> + 1));
}

template <class V>
DNNACT_FN auto is_finite(V x) {
  return magnitude(x) <= V(kLargest<V>);
}

template <class V>
DNNACT_FN auto is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// k * x, where a zero k takes an infinite x to its limit, 0.
template <class V>
DNNACT_FN V times_parameter(V x, Lane<V> k) {
  return (k == 0 ? clamp(x, V(-kLargest<V>), V(kLargest<V>)) : x) * V(k);
}

// x - n ln(2), for an integer n near x / ln(2).
template <class V>
DNNACT_FN V minus_ln2_times(V x, V n) {
  if constexpr (!kSingle<V>) {
    return mad(n, V(-0x1.a39ef35793c76p-33), mad(n, V(-0x1.62e42feep-1), x));
  } else if constexpr (kFusedMad<V>) {
    return mad(n, V(-kLn2), x);  // float32's ln(2) is within 2e-9, so one step will do
  } else {
    return mad(n, V(2.12194440e-4), mad(n, V(-0.693359375), x));
  }
}

// exp(x) = scale * (1 + rest * ratio).
template <class V>
struct ExpParts {
  V scale;
  V rest;
  V ratio;

  DNNACT_FN V significand() const { return mad(ratio, rest, V(1)); }
  DNNACT_FN V value() const { return significand() * scale; }
  DNNACT_FN V minus_one() const { return mad(ratio * rest, scale, scale - V(1)); }
};

// For x in [kExpFloor, kExpCeiling]. Within 0.7 of either end the value is 0 or infinity;
// elsewhere the relative error is below 6e-7 (float64: 4e-16), also for minus_one() at x <= 0.
// kSign = -1 gives exp(-x), at no cost.
template <int kSign = 1, class V>
DNNACT_FN ExpParts<V> exp_parts(V x) {
  const V shift = V(kRounder<V> + kExponentBias<V>);
  const V shifted = mad(x, V(kSign * kLog2E), shift);
  const V rest = minus_ln2_times(kSign < 0 ? -x : x, shifted - shift);
  return {low_bits_to_exponent(shifted), rest, expm1_ratio(rest)};
}

// exp(min(x, 0)), for any x.
template <class V>
DNNACT_FN ExpParts<V> exp_of_negative_part(V x) {
  return exp_parts(clamp(x, V(kExpFloor<V>), V(0)));
}

// exp(-|x|), for any x.
template <class V>
DNNACT_FN V decay(V x) {
  return exp_parts(at_least(bits_or(x, V(-0.0)), V(kExpFloor<V>))).value();
}

// factor * exp(rest) * 2^n for |rest| <= 0.35 and an integer |n| <= 2 * bias. The power is
// applied in two halves, so nothing overflows before the result does.
template <class V>
DNNACT_FN V scaled_exp(V factor, V rest, V n) {
  const V shift = V(kRounder<V> + kExponentBias<V>);
  const V shifted_half = mad(n, V(0.5), shift);
  const V partial = mad(expm1_ratio(rest), rest, V(1)) * low_bits_to_exponent(shifted_half);
  return partial * factor * power_of_two(n - (shifted_half - shift));
}

// factor * exp(x), for any x. Relative error below 7e-7 (float64: 4e-16).
template <class V>
DNNACT_FN V times_exp(V factor, V x) {
  const V limit = V(2 * kExponentBias<V> * kLn2);
  const V bounded = clamp(x, -limit, limit);
  const V n = mad(bounded, V(kLog2E), V(kRounder<V>)) - V(kRounder<V>);
  return scaled_exp(factor, minus_ln2_times(bounded, n), n);
}

// log(1 + exp(-|x|)), for any x. Relative error below 1e-6 (float64: 2e-15).
template <class V>
DNNACT_FN V log1p_decay(V x) {
  const V e = decay(x);
  return e * log1p_ratio(e);
}

// sigmoid(t) and 1 - sigmoid(t), each with the relative error of exp, for any t.
template <class V>
struct Logistic {
  V argument;  // t, limited to where the value still changes
  V odds_against;
  V denominator;

  DNNACT_FN V value() const { return V(1) / denominator; }
  DNNACT_FN V complement() const { return at_most(odds_against, V(kLargest<V>)) * value(); }
  // x * sigmoid(t), which is 0 for an infinite x where sigmoid(t) is.
  DNNACT_FN V times(V x) const { return keep(denominator != infinity<V>(), x) / denominator; }
  // The same in fewer steps, for a t <= x wherever x is negative.
  DNNACT_FN V times_rising(V x) const { return at_least(x, V(-kExpCeiling<V>)) / denominator; }
};

template <class V>
DNNACT_FN Logistic<V> logistic(V t) {
  const V bounded = clamp(t, V(-kExpCeiling<V>), V(-kExpFloor<V>));
  const ExpParts<V> e = exp_parts<-1>(bounded);
  return {bounded, e.value(), mad(e.significand(), e.scale, V(1))};
}

// The standard normal distribution beyond a = min(|x|, where the density underflows).
template <class V>
struct NormalTail {
  V distance;
  V bell;   // exp(-a^2 / 2)
  V mills;  // Phi(-a) / bell
};

// For any x. Relative error of bell * mills below 1e-6 (1 + a^2 / 4); float64: 4e-15 (...).
template <class V>
DNNACT_FN NormalTail<V> normal_tail(V x) {
  const V a = at_most(magnitude(x), V(kSingle<V> ? 13.27 : 37.66));
  const V t = V(1) / (a + V(kMillsShift));
  return {a, exp_parts(a * V(-0.5) * a).value(), t * mills_ratio(t)};
}

// x * 2^(bias - 1) for a subnormal x, with no multiply: its bits are read under the exponent of 1.
template <class V>
DNNACT_FN V magnified(V x) {
  return bits_or(x, V(1)) - with_sign_of(V(1), x);
}

template <class V>
DNNACT_FN auto is_subnormal(V x) {
  return (magnitude(x) < V(kLeastNormal<V>)) & (x != V(0));
}

// These two are exactly n / x and root(x), but avoid the processor's slow path for a subnormal x.
template <class V>
DNNACT_FN V quotient(V n, V x) {
  if (!any(magnitude(x) < V(kLeastNormal<V>))) return n / x;
  const auto tiny = is_subnormal(x);
  return n / where(tiny, magnified(x), x) * where(tiny, V(1 / kLeastNormal<V>), V(1));
}

template <class V>
DNNACT_FN V square_root(V x) {
  if (!any(magnitude(x) < V(kLeastNormal<V>))) return root(x);
  const auto tiny = is_subnormal(x);
  return root(where(tiny, magnified(x), x)) * where(tiny, V(kSingle<V> ? 0x1p-63 : 0x1p-511), V(1));
}

// log|x| = exponent * ln(2) + rest, with |rest| <= 0.35.
template <class V>
struct LogParts {
  V exponent;
  V rest;
};

// For finite, nonzero x, subnormals included. `rest` is within 3 ulps.
template <class V>
DNNACT_FN LogParts<V> log_parts(V x) {
  const V size = magnitude(x);
  const auto subnormal = size < V(kLeastNormal<V>);
  const V normal = where(subnormal, magnified(size), size);
  const V below_two = V(kSingle<V> ? 0x1.fffffep0 : 0x1.fffffffffffffp0);
  const V significand = bits_or(bits_and(normal, below_two), V(1));
  const auto halve = significand > V(1.4142135623730951);
  const V m = where(halve, significand * V(0.5), significand);
  const V s = (m - V(1)) / (m + V(1));
  const V field = bits_or(exponent_to_low_bits(normal), V(kRounder<V>));
  const V exponent = field - V(kRounder<V> + kExponentBias<V>) + keep(halve, V(1));
  return {exponent - keep(subnormal, V(kExponentBias<V> - 1)), s * atanh_ratio(s * s)};
}

template <class V>
DNNACT_FN V not_a_number() {
  return bits_or(infinity<V>(), V(1.5));
}

// factor * |x|^(e + e_rest), for a nonzero e and an e_rest below its last bit.
// Relative error below 2e-6 (float64: 5e-15), or the C library's where |e| > 16.
template <class V>
DNNACT_FN V times_power(V factor, V x, Lane<V> e, Lane<V> e_rest) {
  const V size = magnitude(x);
  const LogParts<V> log = log_parts(x);
  if (e > 16 || e < -16) {  // e would magnify the rounding of log.rest too much
    return factor * exact_pow(size, e) * mad(mad(log.exponent, V(kLn2), log.rest), V(e_rest), V(1));
  }
  const V e_high = high_half(V(e));
  const V whole = e_high * log.exponent;
  const V e_low = V(e) - e_high + V(e_rest);
  const V small = mad(V(e), log.rest, e_low * log.exponent * V(kLn2));
  const V n = nearest_integer(mad(small, V(kLog2E), whole));
  const V limit = V(2 * kExponentBias<V>);
  const V power = scaled_exp(factor, mad(whole - n, V(kLn2), small), clamp(n, -limit, limit));
  const V at_ends = e > 0 ? size : V(1) / size;
  return where((size > V(0)) & is_finite(size), power, factor * at_ends);
}

}  // namespace dnnact::math
