// Activations built on exp. Each is arranged so that its tails keep their relative accuracy and
// an infinite input reaches the limit exactly.
#pragma once

#include "ops/elementwise/formulas/formula.h"

namespace dnnact::formulas {

// Far to the left `value` is factor * exp(t). With a tiny beta the factor is so large that this
// still counts after exp(t) itself has underflowed.
template <class V>
DNNACT_FN V with_far_tail(V value, V factor, V t, Lane<V> beta) {
  if (beta > Lane<V>(1e-5) || beta < Lane<V>(-1e-5)) return value;
  return where((t < V(-60)) & (t > V(2 * kExpFloor<V>)), times_exp(factor, t), value);
}

template <class V>
struct Exp : Formula<V> {
  static constexpr Signature kSignature{"exp"};
  static constexpr bool kFromOutput = true;
  DNNACT_FN V forward(V x) const { return times_exp(V(1), x); }
  DNNACT_FN V backward(V dy, V x) const { return times_exp(dy, x); }
  DNNACT_FN V from_output(V dy, V y) const { return dy * y; }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_exp, pass.from_output ? R::kAnything : R::kModerate);
  }
};

template <class V>
struct Elu : Formula<V> {
  static constexpr Signature kSignature{"elu", {{"alpha"}}};
  static constexpr bool kUsuallyOne = true;
  static constexpr bool kFromOutput = true;
  Lane<V> alpha = this->first;
  DNNACT_FN bool output_is_ambiguous() const { return alpha < 0; }
  DNNACT_FN V forward(V x) const {
    return mad(exp_of_negative_part(x).minus_one(), V(alpha), at_least(x, V(0)));
  }
  DNNACT_FN V backward(V dy, V x) const {
    const V factor = where(is_positive(x), V(1), V(alpha));
    if (alpha > Lane<V>(1e20) || alpha < Lane<V>(-1e20)) {
      return dy * times_exp(factor, at_most(x, V(0)));  // exp alone would underflow too soon
    }
    return dy * (exp_of_negative_part(x).value() * factor);
  }
  DNNACT_FN V from_output(V dy, V y) const {
    return dy * (at_most(y, V(0)) + where(is_positive(y), V(1), V(alpha)));
  }
  // exp(x) - 1 cancels near 0, and a large alpha magnifies that.
  template <class R>
  auto onednn(R /*pass*/) const {
    const float least = R::abs(alpha) > 8 ? 0.25F : alpha == 1 ? 0 : kLeastNormal<V>;
    return R::eltwise(R::Algorithm::eltwise_elu, R::except_sizes(R::kModerate, 0, least), alpha)
        .losing_tail();
  }
};

template <class V>
struct Selu : Formula<V> {
  static constexpr Signature kSignature{"selu"};
  static constexpr double kScale = 1.0507009873554805;
  Elu<V> elu{{Lane<V>(1.6732632423543772), 0}};
  DNNACT_FN V forward(V x) const { return elu.forward(x) * V(kScale); }
  DNNACT_FN V backward(V dy, V x) const { return dy * (elu.backward(V(1), x) * V(kScale)); }
};

template <class V>
struct Celu : Formula<V> {
  static constexpr Signature kSignature{"celu", {{"alpha"}}};
  static constexpr bool kUsuallyOne = true;
  Lane<V> alpha = this->first;
  DNNACT_FN const char* fault() const { return alpha == 0 ? "alpha must not be 0" : nullptr; }
  DNNACT_FN V forward(V x) const {
    const V t = at_most(x, V(0)) / V(alpha);
    const V near = exp_parts(clamp(t, V(kExpFloor<V>), V(1))).minus_one() * V(alpha);
    if (alpha > 0) return near + at_least(x, V(0));
    return where(t < V(1), near, growth(V(alpha), x) - V(alpha)) + at_least(x, V(0));
  }
  DNNACT_FN V backward(V dy, V x) const {
    return alpha > 0 ? dy * exp_of_negative_part(x / V(alpha)).value() : growth(dy, x);
  }
  // factor * exp(min(x, 0) / alpha). A negative alpha makes it grow, and magnify the rounding of
  // the quotient, so the remainder of the division is put back.
  DNNACT_FN V growth(V factor, V x) const {
    const V negative = at_most(x, V(0));
    const V t = negative / V(alpha);
    const V t_high = high_half(t);
    const V alpha_high = high_half(V(alpha));
    const V remainder =
        negative - t_high * alpha_high - t_high * (V(alpha) - alpha_high) - (t - t_high) * V(alpha);
    return times_exp(factor, t) * (V(1) + keep(t < V(2000), remainder / V(alpha)));
  }
};

template <class V>
struct Sigmoid : Formula<V> {
  static constexpr Signature kSignature{"sigmoid"};
  static constexpr bool kFromOutput = true;
  DNNACT_FN V forward(V x) const { return logistic(x).value(); }
  DNNACT_FN V backward(V dy, V x) const {
    const Logistic<V> s = logistic(x);
    return dy * (s.value() * s.complement());
  }
  DNNACT_FN V from_output(V dy, V y) const { return dy * (y * (V(1) - y)); }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_logistic,
                      pass.from_output ? R::kAnything : R::kModerate);
  }
};

template <class V>
struct Tanh : Formula<V> {
  static constexpr Signature kSignature{"tanh"};
  static constexpr bool kFromOutput = true;
  DNNACT_FN V forward(V x) const {
    if constexpr (kSingle<V>) {
      // Past the fitted range the ratio stays fixed, so the product soon passes 1.
      const V square = at_most(x * x, V(62));
      return clamp(x * tanh_numerator(square) / tanh_denominator(square), V(-1), V(1));
    } else {
      const V m = exp_parts(at_least(magnitude(x) * V(-2), V(kExpFloor<V>))).minus_one();
      return with_sign_of(m / (m + V(2)), x);
    }
  }
  DNNACT_FN V backward(V dy, V x) const {
    const V e = decay(x + x);
    const V mean = mad(e, V(0.5), V(0.5));
    return dy * (e / (mean * mean));
  }
  DNNACT_FN V from_output(V dy, V y) const { return dy * mad(-y, y, V(1)); }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_tanh, pass.from_output ? R::kAnything : R::kModerate);
  }
};

template <class V>
struct Silu : Formula<V> {
  static constexpr Signature kSignature{"silu", {{"beta"}}};
  static constexpr bool kUsuallyOne = true;
  Lane<V> beta = this->first;
  DNNACT_FN V forward(V x) const {
    if (beta == 1) return logistic(x).times_rising(x);
    const V t = times_parameter(x, beta);
    return with_far_tail(logistic(t).times(x), x, t, beta);
  }
  DNNACT_FN V backward(V dy, V x) const {
    const Logistic<V> s = logistic(times_parameter(x, beta));
    return dy * (s.value() * mad(s.argument, s.complement(), V(1)));
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_swish, R::scaled(-10, 10, beta), beta);
  }
};

template <class V>
struct Gelu : Formula<V> {
  static constexpr Signature kSignature{
      "gelu", {{"approximate", ParameterKind::kChoice, {"none", "tanh"}}}};
  DNNACT_FN V forward(V x) const {
    const NormalTail<V> tail = normal_tail(x);
    return mad(-(tail.distance * tail.mills), tail.bell, at_least(x, V(0)));
  }
  DNNACT_FN V backward(V dy, V x) const {
    const NormalTail<V> tail = normal_tail(x);
    const V left = tail.bell * mad(tail.distance, V(-0.3989422804014327), tail.mills);
    return dy * where(x > V(0), V(1) - left, left);
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_gelu_erf, R::kModerate).losing_tail();
  }
};

// x (1 + tanh(u)) / 2 is x sigmoid(2u), which has no cancellation.
template <class V>
struct GeluTanh : Formula<V> {
  static constexpr Signature kSignature = Gelu<V>::kSignature;
  static constexpr bool kIsVariant = true;
  static constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = kLinear * 0.044715;
  static DNNACT_FN Logistic<V> gate(V x) { return logistic(x * mad(x * x, V(kCubic), V(kLinear))); }
  DNNACT_FN V forward(V x) const { return gate(x).times_rising(x); }
  DNNACT_FN V backward(V dy, V x) const {
    const Logistic<V> s = gate(x);
    const V slope = clamp(x * mad(x * x, V(3 * kCubic), V(kLinear)), V(-1e4), V(1e4));
    return dy * (s.value() * mad(slope, s.complement(), V(1)));
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_gelu_tanh, R::kModerate).losing_tail();
  }
};

template <class V>
struct Softplus : Formula<V> {
  static constexpr Signature kSignature{"softplus", {{"beta"}}};
  static constexpr bool kUsuallyOne = true;
  Lane<V> beta = this->first;
  DNNACT_FN const char* fault() const { return beta == 0 ? "beta must not be 0" : nullptr; }
  DNNACT_FN V forward(V x) const {
    const V t = x * V(beta);
    return with_far_tail(log1p_decay(t) / V(beta) + keep(t > V(0), x), V(1 / beta), t, beta);
  }
  DNNACT_FN V backward(V dy, V x) const { return dy / logistic(x * V(beta)).denominator; }
  // Dividing by a small beta magnifies the absolute error of the left tail.
  template <class R>
  auto onednn(R /*pass*/) const {
    const auto range = R::scaled(R::abs(beta) < 0.5F ? -1 : -10, 10, beta);
    return R::eltwise(R::Algorithm::eltwise_soft_relu, range, beta).losing_tail();
  }
};

template <class V>
struct LogSigmoid : Formula<V> {
  static constexpr Signature kSignature{"log_sigmoid"};
  DNNACT_FN V forward(V x) const { return at_most(x, V(0)) - log1p_decay(x); }
  DNNACT_FN V backward(V dy, V x) const { return dy / logistic(-x).denominator; }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_soft_relu, R::kModerate, -1).losing_tail();
  }
};

// tanh(softplus(x)) is n / (n + 2), with n = e (e + 2) and e = exp(x).
template <class V>
struct Mish : Formula<V> {
  static constexpr Signature kSignature{"mish"};
  // From here on the ratio is 1, and e^4 is still finite.
  static constexpr double kSaturated = kSingle<V> ? 20 : 40;
  DNNACT_FN V forward(V x) const {
    const V floored = at_least(x, V(kExpFloor<V>));
    const V e = exp_parts(at_most(floored, V(kSaturated))).value();
    const V n = e * (e + V(2));
    return floored * (n / (n + V(2)));
  }
  DNNACT_FN V backward(V dy, V x) const {
    const V bounded = clamp(x, V(kExpFloor<V>), V(kSaturated));
    const V e = exp_parts(bounded).value();
    const V n = e * (e + V(2));
    const V d = n + V(2);
    return dy * (mad(bounded * V(4), mad(e, e, e), n * d) / (d * d));
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::eltwise(R::Algorithm::eltwise_mish, R::kModerate).losing_tail();
  }
};

}  // namespace dnnact::formulas
