// Every operation. A struct's position here is its id on every backend.
#pragma once

#include "ops/algebraic.h"
#include "ops/piecewise.h"
#include "ops/smooth.h"
#include "ops/two_input.h"

namespace dnnact::ops {

template <class... Formulas>
struct List {
  static constexpr int kSize = sizeof...(Formulas);
};

template <class V, class... Activations>
using WithFusions =
    List<Identity<V>, Add<V>, Sub<V>, Mul<V>, Div<V>, Maximum<V>, Minimum<V>, Prelu<V>, Rrelu<V>,
         SeededRrelu<V>, Activations..., Biased<V, Activations>..., Gated<V, Activations>...>;

template <class V>
using Operations =
    WithFusions<V, Relu<V>, Relu6<V>, LeakyRelu<V>, Elu<V>, Celu<V>, Selu<V>, Gelu<V>, GeluTanh<V>,
                Silu<V>, Mish<V>, Softplus<V>, Sigmoid<V>, LogSigmoid<V>, Tanh<V>, HardSigmoid<V>,
                HardSwish<V>, SoftSign<V>, Clip<V>, Abs<V>, Square<V>, Sqrt<V>, Reciprocal<V>,
                Exp<V>, Log<V>, Round<V>, Pow<V>, Affine<V>>;

constexpr int kIdentityId = 0;

template <int kId, class Formulas>
struct Nth;
template <int kId, class Head, class... Tail>
struct Nth<kId, List<Head, Tail...>> : Nth<kId - 1, List<Tail...>> {};
template <class Head, class... Tail>
struct Nth<0, List<Head, Tail...>> {
  using Type = Head;
};

// A formula's struct with its parameters bound.
template <class F, class T>
DNNACT_FN F bind(T first, T second) {
  if constexpr (F::kFusion != nullptr) {
    return F{{{first, second}}};
  } else if constexpr (F::kPairing == Pairing::kBroadcast) {
    return F{};
  } else {
    return F{{first, second}};
  }
}

enum class Pass : unsigned char { kForward, kBackward, kFromOutput };

// Any pass of any formula, as a function of three inputs with two results.
template <Pass kPass, class F, class V>
DNNACT_FN Gradients<V> evaluate(const F& formula, [[maybe_unused]] V incoming, V x,
                                [[maybe_unused]] V y) {
  if constexpr (kPass == Pass::kFromOutput) {
    return {formula.from_output(incoming, x), V(0)};
  } else if constexpr (F::kPairing == Pairing::kNone) {
    return {kPass == Pass::kForward ? formula.forward(x) : formula.backward(incoming, x), V(0)};
  } else if constexpr (kPass == Pass::kForward) {
    return {formula.forward(x, y), V(0)};
  } else {
    return formula.backward(incoming, x, y);
  }
}

}  // namespace dnnact::ops
