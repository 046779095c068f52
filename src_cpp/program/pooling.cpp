// Maxima and means over windows of a batch of images.
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr const char* kMisfit = "a program pools only the last two axes of four";

constexpr int64_t kFewestChannels = 4;

struct Windows {
  Dims kernel;
  Dims stride;
  Dims padding{0};
  Dims dilation{1};
  bool rounds_up = false;
  bool counts_padding = false;
};

Tensor& images_of(Planner& planner) {
  Tensor& x = planner.tensor(0);
  require(x.rank() == 4, kMisfit);
  return x;
}

Tensor& pooled(Planner& planner, Tensor& x, const Windows& windows) {
  Key key(*planner.instruction().op);
  for (const Dims* sizes : {&windows.kernel, &windows.stride, &windows.padding, &windows.dilation})
    key.add_parameter(*sizes);
  key.add_parameter({windows.rounds_up ? 1 : 0});
  key.add_parameter({windows.counts_padding ? 1 : 0});
  return planner.schedule().call(key, {&x});
}

void give_like(Planner& planner, Tensor& y, const Tensor& x) {
  planner.give(y, strides::dense(y.shape(), strides::is_channels_last(x.in_torch())));
}

}  // namespace

void pool(Planner& planner) {
  Tensor& x = images_of(planner);
  // The kernels have a channel in each lane.
  require(x.shape()[1] >= kFewestChannels, "PyTorch pools so few channels faster");
  const Dims& kernel = planner.integers(1);
  const bool has_stride = !planner.is_none(2) && !planner.integers(2).empty();
  const Windows windows{kernel,
                        has_stride ? planner.integers(2) : kernel,
                        planner.integers(3),
                        planner.integers(4),
                        planner.flag(5),
                        planner.flag(6)};
  give_like(planner, pooled(planner, x, windows), x);
}

void adaptive_pool(Planner& planner) {
  Tensor& x = images_of(planner);
  const Dims& sizes = planner.integers(1);
  require(planner.operand(1).kind == Operand::kInteger || sizes.size() == 2, kMisfit);
  Dims kernel;
  for (const int64_t size : {sizes[0], sizes.back()}) {
    const int64_t length = x.shape()[2 + kernel.size()];
    require(size > 0 && length % size == 0, "the windows differ in size");
    kernel.push_back(length / size);
  }
  give_like(planner, pooled(planner, x, {kernel, kernel}), x);
}

void mean(Planner& planner) {
  Tensor& x = images_of(planner);
  const Dims axes = planner.rest(2);
  require(axes.size() == 2 && wrapped(axes[0], 4) + wrapped(axes[1], 4) == 2 + 3, kMisfit);
  const Dims kernel{x.shape()[2], x.shape()[3]};
  Tensor& y = pooled(planner, x, {kernel, kernel});
  const Dims shape = planner.flag(1) ? y.shape() : Dims{x.shape()[0], x.shape()[1]};
  planner.give(planner.reshaped(y, shape), strides::dense(shape));
}

}  // namespace dnnact::program
