// Activations made of straight or quadratic pieces. The gradient at a kink is PyTorch's.
#pragma once

#include "ops/elementwise/formulas/formula.h"

namespace dnnact::formulas {

template <class V>
struct Relu : Formula<V> {
  static constexpr Signature kSignature{"relu"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  static constexpr bool kFromOutput = true;
  DNNACT_FN V forward(V x) const { return at_least(x, V(0)); }
  DNNACT_FN V backward(V dy, V x) const { return keep(x > V(0), dy); }
  DNNACT_FN V from_output(V dy, V y) const { return backward(dy, y); }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_relu, pass.forward ? R::kNotNan : R::kAnything)
        .with_zero_slopes(pass);
  }
};

template <class V>
struct Clip : Formula<V> {
  static constexpr Signature kSignature{
      "clip", {{"min", ParameterKind::kLowerBound}, {"max", ParameterKind::kUpperBound}}};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  Lane<V> low = this->first;
  Lane<V> high = this->second;
  DNNACT_FN const char* fault() const { return low > high ? "min must not exceed max" : nullptr; }
  DNNACT_FN V forward(V x) const { return clamp(x, V(low), V(high)); }
  DNNACT_FN V backward(V dy, V x) const {
    // An absent bound is no kink: an infinite x keeps its gradient there.
    const auto above = (x > V(low)) | (V(low) == -infinity<V>());
    const auto below = (x < V(high)) | (V(high) == infinity<V>());
    return keep(above & below, dy);
  }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_clip_v2, R::kFinite, low, high).with_zero_slopes(pass);
  }
};

template <class V>
struct Relu6 : Formula<V> {
  static constexpr Signature kSignature{"relu6"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  Clip<V> clip{{0, 6}};
  DNNACT_FN V forward(V x) const { return clip.forward(x); }
  DNNACT_FN V backward(V dy, V x) const { return clip.backward(dy, x); }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_clip_v2, pass.forward ? R::kFinite : R::kAnything, 0, 6)
        .with_zero_slopes(pass);
  }
};

template <class V>
struct LeakyRelu : Formula<V> {
  static constexpr Signature kSignature{"leaky_relu", {{"negative_slope"}}};
  static constexpr bool kCheap = true;
  static constexpr bool kFromOutput = true;
  Lane<V> slope = this->first;
  // A zero slope takes -inf to its limit, 0. For any other this overflows, and so bounds nothing.
  Lane<V> lowest = Lane<V>(-kLargest<V>) * (slope == 0 ? 1 : 2);
  DNNACT_FN bool output_is_ambiguous() const { return slope < 0; }
  DNNACT_FN V forward(V x) const {
    return where(is_positive(x), x, at_least(x, V(lowest)) * V(slope));
  }
  DNNACT_FN V backward(V dy, V x) const { return where(is_positive(x), dy, dy * V(slope)); }
  DNNACT_FN V from_output(V dy, V y) const { return backward(dy, y); }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_relu, pass.forward ? R::kFinite : R::kNormal, slope);
  }
};

// Without a seed: the mean slope.
template <class V>
struct Rrelu : Formula<V> {
  static constexpr Signature kSignature{"rrelu",
                                        {{"lower"}, {"upper"}, {"seed", ParameterKind::kSeed}}};
  static constexpr bool kCheap = true;
  LeakyRelu<V> leaky{{this->first / 2 + this->second / 2, 0}};
  DNNACT_FN const char* fault() const {
    return this->first > this->second ? "lower must not exceed upper" : nullptr;
  }
  DNNACT_FN V forward(V x) const { return leaky.forward(x); }
  DNNACT_FN V backward(V dy, V x) const { return leaky.backward(dy, x); }
  template <class R>
  auto onednn(R pass) const {
    return leaky.onednn(pass);
  }
};

template <class V>
struct Affine : Formula<V> {
  static constexpr Signature kSignature{"affine", {{"scale"}, {"shift"}}};
  static constexpr bool kCheap = true;
  static constexpr Reads kForX = kReadsNothing;
  Lane<V> scale = this->first;
  Lane<V> shift = this->second;
  DNNACT_FN V forward(V x) const {
    if (scale == 0) return times_parameter(x, scale) + V(shift);
    if constexpr (kFusedMad<V>) return mad(x, V(scale), V(shift));
    // Exact partial products keep the digits that a cancelling shift would expose.
    const V x_high = high_half(x);
    const V scale_high = high_half(V(scale));
    const V tail = x_high * (V(scale) - scale_high) + (x - x_high) * V(scale);
    const V careful = x_high * scale_high + V(shift) + tail;
    return where(is_finite(careful), careful, (x * V(0.5) * V(scale) + V(shift / 2)) * V(2));
  }
  DNNACT_FN V backward(V dy, V /*x*/) const { return dy * V(scale); }
  // oneDNN may round the product before a large shift cancels it.
  template <class R>
  auto onednn(R pass) const {
    const float half = R::abs(shift) / 2;
    const auto exact = half > 8 ? R::scaled(-half, half, scale) : R::kFinite;
    return R::eltwise(R::Algorithm::eltwise_linear, pass.forward ? exact : R::kAnything, scale,
                      shift);
  }
};

template <class V>
struct HardSigmoid : Formula<V> {
  static constexpr Signature kSignature{"hardsigmoid", {{"alpha"}, {"beta"}}};
  static constexpr bool kCheap = true;
  Lane<V> alpha = this->first;
  Lane<V> beta = this->second;
  DNNACT_FN V forward(V x) const {
    // Rounding the product keeps the default's ends exact, but a large beta would expose it.
    if (beta > 4 || beta < -4) return clamp(Affine<V>{{alpha, beta}}.forward(x), V(0), V(1));
    return clamp(times_parameter(x, alpha) + V(beta), V(0), V(1));
  }
  DNNACT_FN V backward(V dy, V x) const {
    // Comparing the rounded product puts the default kinks at exactly -3 and 3.
    const V product = x * V(alpha);
    return keep((product > V(-beta)) & (product < V(1 - beta)), dy * V(alpha));
  }
  // oneDNN rounds alpha * x + beta before it compares, which moves the kinks by an ulp.
  template <class R>
  auto away_from_kinks() const {
    const float margin = 1e-6F * (1 + R::abs(beta));
    if (beta != 0.5F || alpha == 0)
      return R::scaled(margin - beta, R::max(1 - beta - margin, margin - beta), alpha);
    return R::except_sizes(R::kFinite, (0.5F - margin) / R::abs(alpha),
                           (0.5F + margin) / R::abs(alpha));
  }
  template <class R>
  auto onednn(R pass) const {
    const auto range =
        pass.forward ? Affine<V>{{alpha, beta}}.onednn(pass).trust_in_x() : away_from_kinks<R>();
    return R::eltwise(R::Algorithm::eltwise_hardsigmoid, range, alpha, beta).with_zero_slopes(pass);
  }
};

template <class V>
struct HardSwish : Formula<V> {
  static constexpr Signature kSignature{"hardswish"};
  static constexpr bool kCheap = true;
  DNNACT_FN V forward(V x) const {
    const V bounded = at_least(x, V(-3));
    return bounded * at_most((bounded + V(3)) * V(1.0 / 6), V(1));
  }
  DNNACT_FN V backward(V dy, V x) const {
    return where(x <= V(-3), V(0), where(x >= V(3), dy, dy * mad(x, V(1.0 / 3), V(0.5))));
  }
  template <class R>
  auto onednn(R pass) const {
    const HardSigmoid<V> gate{{1.0F / 6, 0.5F}};
    const auto range = pass.forward ? R::kFinite : gate.template away_from_kinks<R>();
    return R::eltwise(R::Algorithm::eltwise_hardswish, range, gate.alpha, gate.beta)
        .with_zero_slopes(pass);
  }
};

template <class V>
struct Abs : Formula<V> {
  static constexpr Signature kSignature{"abs"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  DNNACT_FN V forward(V x) const { return magnitude(x); }
  DNNACT_FN V backward(V dy, V x) const {
    return keep(magnitude(x) > V(0), dy * with_sign_of(V(1), x));
  }
  template <class R>
  auto onednn(R pass) const {
    return R::eltwise(R::Algorithm::eltwise_abs, R::kAnything).with_zero_slopes(pass);
  }
};

template <class V>
struct Round : Formula<V> {
  static constexpr Signature kSignature{"round"};
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  static constexpr bool kReadsIncoming = false;
  static constexpr Reads kForX = kReadsNothing;
  DNNACT_FN V forward(V x) const { return nearest_integer(x); }
  DNNACT_FN V backward(V /*dy*/, V /*x*/) const { return V(0); }
  // oneDNN has no backward for it; a level line has the same one.
  template <class R>
  auto onednn(R pass) const {
    const auto algorithm =
        pass.forward ? R::Algorithm::eltwise_round : R::Algorithm::eltwise_linear;
    return R::eltwise(algorithm, R::kAnything).with_zero_slopes(pass);
  }
};

// Copies and converts. Into a broadcast result, it sums.
template <class V>
struct Identity : Formula<V> {
  static constexpr Signature kSignature{"identity"};
  static constexpr bool kCopies = true;
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  static constexpr Reads kForX = kReadsNothing;
  DNNACT_FN V forward(V x) const { return x; }
  DNNACT_FN V backward(V dy, V /*x*/) const { return dy; }
};

}  // namespace dnnact::formulas
