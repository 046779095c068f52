// With much padding or a wide dilation, most taps of a kernel fall on zeros. Such a convolution is
// split into parts, each of which is a box of outputs with the taps that touch the image there.
#pragma once

#include <vector>

#include "ops/conv/problem.h"

namespace dnnact::conv {

// A convolution of its own, between slices of the arrays. Images have their channels last.
struct Part {
  View inputs_of(View x) const;
  View taps_of(View weight) const;
  View outputs_of(View y) const;

  // If no tap touches the image, they are those of one channel of zeros, and one tap.
  Geometry sizes;
  bool is_empty;
  Dims first_input;
  Dims first_tap;
  Dims first_output;
};

// Each output lies in one. Usually there is one in all, with the sizes of `whole`.
std::vector<Part> split(const Geometry& whole);

}  // namespace dnnact::conv
