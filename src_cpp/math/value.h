// Arithmetic that is written once, over a value type V: a CPU vector (simd/vec.h) or a GPU thread's
// scalar (cuda/scalar.cuh). NVRTC compiles this folder too, so it includes no standard header.
//
// Besides arithmetic and comparisons, V provides:
//   mad(a, b, c)             a * b + c, fused where kFusedMad<V>
//   where(mask, a, b)        per-lane choice; keep(mask, a) chooses between a and 0
//   any(mask)                for skipping rare work only: no lane's value may depend on it
//   at_least(x, low), at_most(x, high)    clamps that keep a NaN x
//   is_positive(x)           x > 0, even for a subnormal x while subnormals are flushed
//   high_half(x)             the leading half of the significand: products of two are exact
//   magnitude, with_sign_of, root, nearest_integer, exact_pow
//   bits_and, bits_or, low_bits_to_exponent, exponent_to_low_bits
#pragma once

#ifdef __CUDACC__
#define DNNACT_FN __host__ __device__ __forceinline__
#else
#define DNNACT_FN inline __attribute__((always_inline))
#endif

namespace dnnact::math {

template <class V>
struct ValueTraits {
  using Lane = typename V::Lane;
  static constexpr bool kFusedMad = V::kFusedMad;
};
template <class T>
struct ScalarTraits {
  using Lane = T;
  static constexpr bool kFusedMad = true;
};
template <>
struct ValueTraits<float> : ScalarTraits<float> {};
template <>
struct ValueTraits<double> : ScalarTraits<double> {};

template <class V>
using Lane = typename ValueTraits<V>::Lane;
template <class V>
constexpr bool kSingle = sizeof(Lane<V>) == 4;
template <class V>
constexpr bool kFusedMad = ValueTraits<V>::kFusedMad;

template <class V>
DNNACT_FN V horner(V /*x*/, double last) {
  return V(last);
}
template <class V, class... Rest>
DNNACT_FN V horner(V x, double first, Rest... rest) {
  return mad(horner(x, rest...), x, V(first));
}

}  // namespace dnnact::math
