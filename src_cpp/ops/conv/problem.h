// conv's shape rule.
#pragma once

#include "cache/plan.h"
#include "ops/product/fusion.h"

namespace dnnact::conv {

using namespace product;

// Work is counted in multiply-adds. Moving an item costs as much as this many.
constexpr double kWorkPerItem = 8;

// A spatial axis.
struct Axis {
  int64_t input;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t before;  // zeros
  int64_t after;

  // How many inputs the kernel spans.
  int64_t span() const { return (kernel - 1) * dilation + 1; }
  int64_t output() const { return (before + input + after - span()) / stride + 1; }
};

// The sizes of a convolution.
struct Geometry {
  int64_t batch;
  int64_t channels;
  int64_t filters;  // the result's channels
  int64_t groups;
  SmallVector<Axis, 3> axes;

  // Both with the channels last.
  Dims input_shape() const;
  Dims output_shape() const;
  Dims weight_shape() const;
  // The terms of one sum.
  int64_t depth() const { return element_count(weight_shape()) / filters; }
  double multiply_adds() const;
  bool is_depthwise() const { return groups == channels && groups == filters; }
  // With no stride and no padding.
  bool is_pointwise() const;
};

// Of a batch. `options` are the four parameters after any activation's. It refuses what a plan
// would.
Dims result_shape(const Dims& x, const Dims& weight, const Value* options);

// An array of images, with or without a batch axis, as (batch, spatial axes..., channels).
View with_channels_last(const View& images, int spatial_axes);

// A request that makes sense.
struct Problem : Fusion {
  explicit Problem(Fusion&& fusion);

  Extent extent(int axis) const;

  Geometry whole;
  bool keeps_size;         // padding="same"
  bool has_channels_last;  // x has, or its images are single positions
  Layout result;
  Layout kept;  // always channels-last
};

}  // namespace dnnact::conv
