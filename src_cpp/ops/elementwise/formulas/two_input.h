// Operations on two inputs: a value and two partial derivatives. Broadcasting and sums are the
// loop's business.
#pragma once

#include "ops/elementwise/formulas/piecewise.h"

namespace dnnact::formulas {

template <class V, Reads kX, Reads kY>
struct Arithmetic : Formula<V> {
  static constexpr Pairing kPairing = Pairing::kBroadcast;
  static constexpr bool kCheap = true;
  static constexpr bool kFlushes = false;
  static constexpr Reads kForX = kX;
  static constexpr Reads kForY = kY;
};

constexpr Parameter kAxis{"axis", ParameterKind::kAxis};
constexpr Parameter kOptionalAxis{"axis", ParameterKind::kOptionalAxis};

template <class V>
struct Add : Arithmetic<V, kReadsNothing, kReadsNothing> {
  static constexpr Signature kSignature{"add", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return x + y; }
  DNNACT_FN Gradients<V> backward(V dz, V /*x*/, V /*y*/) const { return {dz, dz}; }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_add, R::kAnything);
  }
};

template <class V>
struct Sub : Arithmetic<V, kReadsNothing, kReadsNothing> {
  static constexpr Signature kSignature{"sub", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return x - y; }
  DNNACT_FN Gradients<V> backward(V dz, V /*x*/, V /*y*/) const { return {dz, -dz}; }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_sub, R::kAnything);
  }
};

template <class V>
struct Mul : Arithmetic<V, kReadsY, kReadsX> {
  static constexpr Signature kSignature{"mul", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return x * y; }
  DNNACT_FN Gradients<V> backward(V dz, V x, V y) const { return {dz * y, dz * x}; }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_mul, R::kAnything);
  }
};

template <class V>
struct Div : Arithmetic<V, kReadsY, kReadsBoth> {
  static constexpr Signature kSignature{"div", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return x / y; }
  DNNACT_FN Gradients<V> backward(V dz, V x, V y) const {
    const V dx = dz / y;
    const V dy = -dx * (x / y);
    if (!any(!is_finite(dy))) return {dx, dy};
    // A quotient overflowed, so |y| < 1, and this order cannot overflow early.
    return {dx, where(is_finite(dy), dy, -(dz * x) / y / y)};
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_div, R::kAnything);
  }
};

// A tie shares the gradient.
template <class V>
struct Maximum : Arithmetic<V, kReadsBoth, kReadsBoth> {
  static constexpr Signature kSignature{"maximum", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return where(is_nan(y), y, at_least(x, y)); }
  DNNACT_FN Gradients<V> backward(V dz, V x, V y) const {
    const V share = where(x == y, dz * V(0.5), dz);
    return {keep(!(x < y), share), keep(!(y < x), share)};
  }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_max, R::kNotNan);
  }
};

template <class V>
struct Minimum : Arithmetic<V, kReadsBoth, kReadsBoth> {
  static constexpr Signature kSignature{"minimum", {kOptionalAxis}};
  DNNACT_FN V forward(V x, V y) const { return where(is_nan(y), y, at_most(x, y)); }
  DNNACT_FN Gradients<V> backward(V dz, V x, V y) const { return Maximum<V>{}.backward(dz, y, x); }
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::binary(R::Algorithm::binary_min, R::kNotNan);
  }
};

template <class V>
struct Prelu : Formula<V> {
  static constexpr Signature kSignature{"prelu", {kAxis}};
  static constexpr const char* kInputNames[2] = {"x", "weight"};
  static constexpr bool kCheap = true;
  static constexpr Pairing kPairing = Pairing::kAlongAxis;
  static constexpr bool kFlushes = false;
  static constexpr Reads kForX = kReadsBoth;
  static constexpr Reads kForY = kReadsX;
  DNNACT_FN V forward(V x, V slope) const {
    // A zero slope takes -inf to its limit, 0.
    const V bounded = where(slope == V(0), at_least(x, V(-kLargest<V>)), x);
    return where(x > V(0), x, bounded * slope);
  }
  DNNACT_FN Gradients<V> backward(V dz, V x, V slope) const {
    const auto active = x > V(0);
    return {where(active, dz, dz * slope), keep(!active, dz * x)};
  }
  template <class R>
  auto onednn(R pass) const {
    return R::prelu(R::kFinite).with_zero_slopes(pass);
  }
};

template <class V>
struct SeededRrelu : Formula<V> {
  static constexpr Signature kSignature = Rrelu<V>::kSignature;
  static constexpr bool kIsVariant = true;
  static constexpr Pairing kPairing = Pairing::kRandom;
  static constexpr bool kFlushes = false;
  static constexpr Reads kForX = kReadsBoth;
  DNNACT_FN const char* fault() const { return Rrelu<V>{{this->first, this->second}}.fault(); }
  // No mad: every instruction set and the GPU must draw the same slopes.
  DNNACT_FN V slope(V u) const {
    return clamp(V(this->first) * (V(1) - u) + V(this->second) * u, V(this->first),
                 V(this->second));
  }
  DNNACT_FN V forward(V x, V u) const { return Prelu<V>{}.forward(x, slope(u)); }
  DNNACT_FN Gradients<V> backward(V dz, V x, V u) const {
    return {Prelu<V>{}.backward(dz, x, slope(u)).x, V(0)};
  }
};

template <class V, class Activation>
struct Fused : Formula<V> {
  static constexpr Signature kSignature = Activation::kSignature;
  static constexpr bool kIsVariant = Activation::kIsVariant;
  static constexpr bool kUsuallyOne = Activation::kUsuallyOne;
  static constexpr bool kFlushes = false;  // the other input could make a subnormal matter
  static constexpr Reads kForX = kReadsBoth;
  static constexpr Reads kForY = kReadsBoth;
  Activation activation{{this->first, this->second}};
  DNNACT_FN const char* fault() const { return activation.fault(); }
};

template <class V, class Activation>
struct Biased : Fused<V, Activation> {
  static constexpr const char* kFusion = "bias_activation";
  static constexpr const char* kInputNames[2] = {"x", "bias"};
  static constexpr Pairing kPairing = Pairing::kAlongAxis;
  DNNACT_FN V forward(V x, V bias) const { return this->activation.forward(x + bias); }
  DNNACT_FN Gradients<V> backward(V dz, V x, V bias) const {
    const V gradient = this->activation.backward(dz, x + bias);
    return {gradient, gradient};
  }
};

template <class V, class Activation>
struct Gated : Fused<V, Activation> {
  static constexpr const char* kFusion = "gated_activation";
  static constexpr const char* kInputNames[2] = {"gate", "up"};
  static constexpr Pairing kPairing = Pairing::kBroadcast;
  static constexpr Reads kForY = kReadsX;
  DNNACT_FN V forward(V gate, V up) const { return this->activation.forward(gate) * up; }
  DNNACT_FN Gradients<V> backward(V dz, V gate, V up) const {
    return {this->activation.backward(dz * up, gate), dz * this->activation.forward(gate)};
  }
};

}  // namespace dnnact::formulas
