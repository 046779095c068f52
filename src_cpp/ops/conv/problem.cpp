#include "ops/conv/problem.h"

#include "base/errors.h"

namespace dnnact::conv {
namespace {

// They follow the activation's parameters.
enum Option : uint8_t { kStride, kPadding, kDilation, kGroups, kOptionCount };

// oneDNN computes offsets from these in 32 bits.
constexpr int64_t kLargestOption = 65535;

const Value* options_of(const Request& request) {
  return &request.parameters[request.parameters.size() - kOptionCount];
}

Dims for_each_axis(const Value& given, const char* name, int64_t least, const Dims& weight) {
  const int count = weight.size() - 2;
  if (given.size() != 1 && given.size() != count) {
    refuse(Fault::kValue, name,
           " must be an integer, or one for each spatial axis of weight of shape ", weight,
           ", got ", given);
  }
  for (const int64_t size : given) {
    if (size < least || size > kLargestOption)
      refuse(Fault::kValue, name, " must be from ", least, " to ", kLargestOption, ", got ", size);
  }
  return given.size() == 1 ? Dims(count, given[0]) : given;
}

void check_channels(const Dims& x, const Dims& weight, int64_t channels, int64_t groups) {
  if (groups < 1) refuse(Fault::kValue, "groups must be at least 1, got ", groups);
  if (channels % groups != 0) {
    refuse(Fault::kValue, "groups=", groups, " does not divide the ", channels,
           " channels of x of shape ", x);
  }
  if (weight[0] % groups != 0) {
    refuse(Fault::kValue, "groups=", groups, " does not divide the ", weight[0],
           " output channels of weight of shape ", weight);
  }
  if (channels / groups != weight[1]) {
    refuse(Fault::kValue, "x of shape ", x, " and weight of shape ", weight,
           " do not fit: with groups=", groups, " the weight's second axis must have size ",
           channels / groups);
  }
}

Geometry checked_geometry(const Dims& x, const Dims& weight, const Value* options) {
  const int count = weight.size() - 2;
  const int first = x.size() - count;
  if (count < 1 || count > 3 || first < 1 || first > 2) {
    refuse(Fault::kValue, "x of shape ", x, " and weight of shape ", weight,
           " do not fit: they must be (N, C, ...) or (C, ...), and (O, C / groups, ...), with the "
           "same 1 to 3 spatial axes");
  }
  if (element_count(weight) == 0) refuse(Fault::kValue, "weight of shape ", weight, " is empty");
  Geometry whole{first == 2 ? x[0] : 1, x[first - 1], weight[0], options[kGroups][0], {}};
  check_channels(x, weight, whole.channels, whole.groups);

  const Value& padding = options[kPadding];
  const Dims strides = for_each_axis(options[kStride], "stride", 1, weight);
  const Dims dilations = for_each_axis(options[kDilation], "dilation", 1, weight);
  const Dims zeros =
      padding.empty() ? Dims(count, 0) : for_each_axis(padding, "padding", 0, weight);
  for (int i = 0; i < count; ++i) {
    Axis axis{x[first + i], weight[2 + i], strides[i], dilations[i], zeros[i], zeros[i]};
    if (axis.kernel > INT32_MAX) refuse(Fault::kValue, "weight of shape ", weight, " is too large");
    if (padding.empty()) {
      if (axis.stride != 1)
        refuse(Fault::kValue, "padding='same' needs a stride of 1, got ", axis.stride);
      axis.before = (axis.span() - 1) / 2;
      axis.after = axis.span() - 1 - axis.before;
    }
    if (axis.input == 0) refuse(Fault::kValue, "x of shape ", x, " has an empty spatial axis");
    if (const int64_t padded = axis.before + axis.input + axis.after; axis.span() > padded) {
      refuse(Fault::kValue, "the kernel of weight of shape ", weight, " spans ", axis.span(),
             " with its dilation, but x of shape ", x, " has only ", padded, " along axis ",
             first + i, " with its padding");
    }
    whole.axes.push_back(axis);
  }
  return whole;
}

// As a memory order.
Dims channels_last(const Dims& shape, int channel_axis) {
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis != channel_axis && shape[axis] != 1) order.push_back(axis);
  }
  if (shape[channel_axis] != 1) order.push_back(channel_axis);
  return order;
}

}  // namespace

Dims Geometry::input_shape() const {
  Dims shape{batch};
  for (const Axis& axis : axes) shape.push_back(axis.input);
  shape.push_back(channels);
  return shape;
}

Dims Geometry::output_shape() const {
  Dims shape{batch};
  for (const Axis& axis : axes) shape.push_back(axis.output());
  shape.push_back(filters);
  return shape;
}

Dims Geometry::weight_shape() const {
  Dims shape{filters, channels / groups};
  for (const Axis& axis : axes) shape.push_back(axis.kernel);
  return shape;
}

double Geometry::multiply_adds() const {
  return static_cast<double>(element_count(output_shape())) * static_cast<double>(depth());
}

bool Geometry::is_pointwise() const {
  return std::all_of(axes.begin(), axes.end(), [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  });
}

Dims result_shape(const Dims& x, const Dims& weight, const Value* options) {
  Dims shape = checked_geometry(x, weight, options).output_shape();
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  element_count(shape);
  return shape;
}

View with_channels_last(const View& images, int spatial_axes) {
  const int channel_axis = images.shape.size() - spatial_axes - 1;
  View view = images;
  view.shape = {channel_axis == 1 ? images.shape[0] : 1};
  view.strides = {channel_axis == 1 ? images.strides[0] : 0};
  for (int i = 1; i <= spatial_axes + 1; ++i) {
    const int axis = channel_axis + i % (spatial_axes + 1);
    view.shape.push_back(images.shape[axis]);
    view.strides.push_back(images.strides[axis]);
  }
  return view;
}

Problem::Problem(Fusion&& fusion)
    : Fusion(std::move(fusion)),
      whole(checked_geometry(request.inputs[kX].shape, request.inputs[kWeight].shape,
                             options_of(request))),
      keeps_size(options_of(request)[kPadding].empty()) {
  const InputSpec& x = request.inputs[kX];
  const int channel_axis = x.shape.size() - whole.axes.size() - 1;
  Dims shape = x.shape;
  shape[channel_axis] = whole.filters;
  for (int i = 0; i < whole.axes.size(); ++i) shape[channel_axis + 1 + i] = whole.axes[i].output();
  check_addends(shape);
  const Dims order = channels_last(shape, channel_axis);
  // C order has no list, so an x that is in both orders counts as in C order.
  const bool follows = !x.order.empty() && x.order == channels_last(x.shape, channel_axis);
  has_channels_last = follows || std::all_of(whole.axes.begin(), whole.axes.end(),
                                             [](const Axis& axis) { return axis.input == 1; });
  result = dense_layout(dtype, shape, follows ? order : Dims{});
  kept = dense_layout(compute, shape, order);
}

Extent Problem::extent(int axis) const {
  const int spatial = axis - (result.shape.size() - whole.axes.size());
  if (spatial == -1) return Extent::of(kWeight, 0);
  if (spatial < 0 || keeps_size) return Extent::of(kX, axis);
  const Axis& own = whole.axes[spatial];
  return {{{kX, axis, 1}, {kWeight, 2 + spatial, -own.dilation}},
          own.before + own.after + own.dilation - 1 + own.stride,
          own.stride};
}

}  // namespace dnnact::conv
