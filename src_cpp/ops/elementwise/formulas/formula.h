// What every elementwise operation's struct is made of: a template over a value type (see
// math/value.h), with no loop and no standard header.
#pragma once

#include "base/signature.h"
#include "math/functions.h"

namespace dnnact::formulas {

using namespace math;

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
  static constexpr const char* kInputNames[2] = {"x", "y"};
  static constexpr const char* kFusion = nullptr;
  // Two structs may share a signature. The variant serves a seed, or the second of two choices.
  static constexpr bool kIsVariant = false;
  // Whether forward only copies, so that a sum may be taken before it.
  static constexpr bool kCopies = false;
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
  // oneDNN's algorithm, and where it is trusted. R is the Vocabulary of onednn/recipes.cpp.
  template <class R>
  auto onednn(R /*pass*/) const {
    return R::none();
  }
};

}  // namespace dnnact::formulas
