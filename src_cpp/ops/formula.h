// What every operation's struct is made of. NVRTC compiles this folder too, so it includes no
// standard header.
//
// A formula is a template over a value type V: a CPU vector (cpu/simd/vec.h) or a GPU thread's
// scalar (cuda/scalar.cuh). Besides arithmetic and comparisons, V provides:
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

namespace dnnact::ops {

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

enum class ParameterKind : unsigned char {
  kReal,
  kLowerBound,     // None means -inf
  kUpperBound,     // None means +inf
  kApproximation,  // "tanh" selects the next struct in the list
  kSeed,           // so does any seed
  kAxis,
  kShape,
};

struct Parameter {
  const char* name = nullptr;
  ParameterKind kind = ParameterKind::kReal;
};

// The Python name and the parameters, in the order of the Python function.
struct Signature {
  const char* name;
  Parameter parameters[3] = {};
};

// How the second operand relates to the first.
enum class Pairing : unsigned char {
  kNone,
  kBroadcast,  // NumPy's rules, both ways
  kAlongAxis,  // a weight or bias, placed on the first operand
  kRandom,     // uniform numbers in [0, 1), generated from the seed and the index
};

enum Reads : unsigned char { kReadsNothing = 0, kReadsX = 1, kReadsY = 2, kReadsBoth = 3 };

template <class V>
struct Gradients {
  V x;
  V y;
};

// A struct derives from this and hides the defaults that do not hold for it.
template <class V>
struct Formula {
  // The real-valued parameters, rounded to the compute type.
  Lane<V> first;
  Lane<V> second;

  static constexpr Pairing kPairing = Pairing::kNone;
  static constexpr const char* kFusion = nullptr;
  // Whether the CPU may flush subnormals, which are slow to multiply on some processors.
  static constexpr bool kFlushes = true;
  // Whether it takes about as long as a copy, which decides when threads pay.
  static constexpr bool kCheap = false;
  // Whether the first parameter is nearly always 1, which then deserves a CPU loop of its own.
  static constexpr bool kUsuallyOne = false;
  // Whether the struct has from_output(dy, y).
  static constexpr bool kFromOutput = false;
  // What each gradient reads.
  static constexpr bool kReadsIncoming = true;
  static constexpr Reads kForX = kReadsX;
  static constexpr Reads kForY = kReadsNothing;

  // Why these parameters make no sense, or null.
  DNNACT_FN const char* fault() const { return nullptr; }
  // Whether these parameters map two inputs with different gradients to one output.
  DNNACT_FN bool output_is_ambiguous() const { return false; }
};

}  // namespace dnnact::ops
