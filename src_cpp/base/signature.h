// The passes and the parameters of an operation. NVRTC compiles this, so it includes nothing.
#pragma once

namespace dnnact {

enum class Pass : unsigned char { kForward, kBackward, kFromOutput };
constexpr int kPassCount = 3;

enum class ParameterKind : unsigned char {
  kReal,
  kLowerBound,  // None means -inf
  kUpperBound,  // None means +inf
  kChoice,      // one of `choices`
  kSeed,        // or None. Only which of the two is part of a key
  kAxis,
  kOptionalAxis,
  kShape,
  kInteger,
  kSizes,    // one for every axis, or one for each
  kPadding,  // the same, or "valid", or "same", which has no word in a key
  kFlag,
  kOptionalReal,
};

struct Parameter {
  const char* name = nullptr;
  ParameterKind kind = ParameterKind::kReal;
  const char* choices[2] = {};

  constexpr bool is_real() const {
    return kind == ParameterKind::kReal || kind == ParameterKind::kLowerBound ||
           kind == ParameterKind::kUpperBound || kind == ParameterKind::kOptionalReal;
  }
  constexpr bool is_axis() const {
    return kind == ParameterKind::kAxis || kind == ParameterKind::kOptionalAxis;
  }
};

}  // namespace dnnact
