// oneDNN as a whole. This header needs none of oneDNN's, so it serves a build without it too.
#pragma once

#include <string>

#include "runtime/isa.h"

namespace dnnact::onednn {

constexpr const char* kAbsent = "this build of dnnact has no oneDNN";
constexpr const char* kNoFloat64 = "oneDNN has no float64";

// Empty in a build without oneDNN.
std::string version();
// Of this processor, under the cap.
Features features();
// Whether its convolutions are known to be right and fast with any padding. Those of 3.2 are not.
// Those of 3.13 have passed the tests with AVX2 and SSE4.1, and have not been tried with AVX-512.
bool takes_any_padding();
// Must precede the first primitive.
void cap_isa(const std::string& isa);
// Waits for a compilation in progress and refuses later ones, before exit destroys oneDNN's
// globals.
void stop_compiling();

}  // namespace dnnact::onednn
