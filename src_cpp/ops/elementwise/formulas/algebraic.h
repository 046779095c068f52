// Powers, roots and logarithms.
#pragma once

#include "ops/elementwise/formulas/formula.h"

namespace dnnact::formulas {

template <class V>
struct Square : Formula<V> {
  static constexpr Signature kSignature{"square"};
  static constexpr bool kCheap = true;
  DNNACT_FN V forward(V x) const { return x * x; }
  DNNACT_FN V backward(V dy, V x) const { return dy * x * V(2); }
  // Backward doubles x first.
  template <class R>
  auto onednn(R pass) const {
    const auto doubles = R::between(-kLargest<V> / 2, kLargest<V> / 2);
    return R::eltwise(R::Algorithm::eltwise_square, pass.forward ? R::kAnything : doubles);
  }
};

template <class V>
struct Sqrt : Formula<V> {
  static constexpr Signature kSignature{"sqrt"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  static constexpr bool kFromOutput = true;
  DNNACT_FN V forward(V x) const { return square_root(x); }
  DNNACT_FN V backward(V dy, V x) const { return from_output(dy, square_root(x)); }
  DNNACT_FN V from_output(V dy, V y) const { return dy / (y + y); }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_sqrt, R::kAnything);
  }
};

template <class V>
struct Reciprocal : Formula<V> {
  static constexpr Signature kSignature{"reciprocal"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  DNNACT_FN V forward(V x) const { return quotient(V(1), x); }
  DNNACT_FN V backward(V dy, V x) const { return quotient(quotient(-dy, x), x); }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_pow,
                      R::except_sizes(R::between(-1e15F, 1e15F), 0, 1e-15F), 1, -1);
  }
};

template <class V>
struct SoftSign : Formula<V> {
  static constexpr Signature kSignature{"softsign"};
  static constexpr bool kCheap = true;
  DNNACT_FN V forward(V x) const {
    const V bounded = clamp(x, V(-kLargest<V>), V(kLargest<V>));
    return bounded / (V(1) + magnitude(bounded));
  }
  DNNACT_FN V backward(V dy, V x) const {
    const V inverse = V(1) / (V(1) + magnitude(x));
    return dy * inverse * inverse;
  }
};

template <class V>
struct Log : Formula<V> {
  static constexpr Signature kSignature{"log"};
  static constexpr bool kFlushes = false;
  DNNACT_FN V forward(V x) const {
    const LogParts<V> log = log_parts(x);
    const V value = mad(log.exponent, V(kLn2), log.rest);
    const auto special = !((x > V(0)) & (x < infinity<V>()));
    if (!any(special)) return value;
    return where(special, where(x == V(0), -infinity<V>(), root(x)), value);
  }
  DNNACT_FN V backward(V dy, V x) const { return quotient(dy, x); }
  // Without FMA its absolute error is 6e-6, which is too much near 1.
  template <class R>
  auto onednn(R pass) const {
    const auto positive = R::between(kLeastNormal<V>, kLargest<V>);
    return R::eltwise(R::Algorithm::eltwise_log,
                      pass.has_fma ? positive : R::except_sizes(positive, 0.25F, 4));
  }
};

template <class V>
struct Pow : Formula<V> {
  static constexpr Signature kSignature{"pow", {{"exponent"}}};
  static constexpr bool kFlushes = false;
  using T = Lane<V>;
  T e = this->first;
  // Every float past 2^53 is an even integer.
  bool huge = e > T(0x1p53) || e < T(-0x1p53);
  bool whole = huge || e == T(static_cast<long long>(e));
  bool odd = whole && !huge && static_cast<long long>(e) % 2 != 0;

  DNNACT_FN V forward(V x) const {
    if (e == T(0.5)) return root(x);
    if (e == T(-0.5)) return V(1) / root(x);
    if (e == 0) return where(is_nan(x), x, V(1));
    if (whole && e >= -8 && e <= 8) return repeated(V(1), x, static_cast<int>(e));
    return signed_like(times_power(V(1), x, e, T(0)), x, odd);
  }
  DNNACT_FN V backward(V dy, V x) const {
    if (e == 0) return V(0);
    if (e == T(0.5)) return dy / (root(x) * V(2));
    if (whole && e >= -8 && e <= 8) return repeated(dy, x, static_cast<int>(e) - 1) * V(e);
    // e - 1 as a sum of two, since log(x) would magnify its rounding.
    const T lowered = e - 1;
    const T taken = lowered - e;
    const T rest = (e - (lowered - taken)) + (-1 - taken);
    const bool shrinks = e > -1 && e < 1;
    const V power = times_power(shrinks ? dy * V(e) : dy, x, lowered, huge ? T(0) : rest);
    return signed_like(shrinks ? power : power * V(e), x, whole && !odd);
  }
  static DNNACT_FN V repeated(V factor, V x, int times) {
    for (int i = 0; i < times; ++i) factor = factor * x;
    for (int i = 0; i > times; --i) factor = factor / x;
    return factor;
  }
  DNNACT_FN V signed_like(V power, V x, bool odd_power) const {
    if (odd_power) return power * with_sign_of(V(1), x);
    return whole ? power : where((x < V(0)) & is_finite(x), not_a_number<V>(), power);
  }
  // Far from 1 the rounding of the exponent shows, and backward divides by x.
  template <class R>
  auto onednn(R pass) const {
    const float reach = R::exp2(R::min(10, 20 / R::max(1, R::abs(e))));
    const auto range = R::between(e >= 1 && whole ? -reach : 1 / reach, reach);
    return R::eltwise(R::Algorithm::eltwise_pow, R::except_sizes(range, 0, 1 / reach), 1, e)
        .with_zero_slopes(pass);
  }
};

}  // namespace dnnact::formulas
