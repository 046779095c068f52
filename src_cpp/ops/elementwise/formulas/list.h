// Every formula. Each backend makes its table from this list, so the order means nothing.
#pragma once

#include "ops/elementwise/formulas/algebraic.h"
#include "ops/elementwise/formulas/piecewise.h"
#include "ops/elementwise/formulas/smooth.h"
#include "ops/elementwise/formulas/two_input.h"

namespace dnnact::formulas {

template <class... Formulas>
struct List {};

template <class V, class... Activations>
using WithFusions =
    List<Identity<V>, Add<V>, Sub<V>, Mul<V>, Div<V>, Maximum<V>, Minimum<V>, Prelu<V>, Rrelu<V>,
         SeededRrelu<V>, Activations..., Biased<V, Activations>..., Gated<V, Activations>...>;

template <class V>
using All =
    WithFusions<V, Relu<V>, Relu6<V>, LeakyRelu<V>, Elu<V>, Celu<V>, Selu<V>, Gelu<V>, GeluTanh<V>,
                Silu<V>, Mish<V>, Softplus<V>, Sigmoid<V>, LogSigmoid<V>, Tanh<V>, HardSigmoid<V>,
                HardSwish<V>, SoftSign<V>, Clip<V>, Abs<V>, Square<V>, Sqrt<V>, Reciprocal<V>,
                Exp<V>, Log<V>, Round<V>, Pow<V>, Affine<V>>;

// A formula's row in those tables.
template <class F, class Formulas>
constexpr int kRowOf = -1;
template <class F, class Head, class... Tail>
constexpr int kRowOf<F, List<Head, Tail...>> = 1 + kRowOf<F, List<Tail...>>;
template <class F, class... Tail>
constexpr int kRowOf<F, List<F, Tail...>> = 0;
constexpr int kIdentityRow = kRowOf<Identity<float>, All<float>>;

template <int kRow, class Formulas>
struct Nth;
template <int kRow, class Head, class... Tail>
struct Nth<kRow, List<Head, Tail...>> : Nth<kRow - 1, List<Tail...>> {};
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

}  // namespace dnnact::formulas
