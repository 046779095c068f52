#include "ops/pooling/operations.h"

#include "base/errors.h"
#include "base/rounding.h"
#include "cache/plan.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"
#include "ops/pooling/simd/kernel_set.h"
#include "runtime/team.h"

namespace dnnact::pooling {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

namespace {

enum Option : uint8_t { kKernel, kStride, kPadding, kDilation, kCeilMode, kCountsPadding };

constexpr int64_t kLargestOption = INT32_MAX;
// About 20 microseconds' worth.
constexpr double kReadsPerTask = 100'000;
// A task takes at most so many channels, so that the mean of one image has several.
constexpr int64_t kChannelsPerTask = 256;

// A spatial axis, by PyTorch's rules.
struct Axis {
  // The taps of one window that lie on the image.
  struct Taps {
    int64_t first;
    int64_t count;
    int64_t with_padding;
  };

  Axis(const Request& request, int index) : input(request.inputs[0].shape[2 + index]) {
    const auto option = [&](Option which, int64_t least) {
      const Value& given = request.parameters[which];
      const char* name = request.op->parameters[which].name;
      if (given.size() != 1 && given.size() != 2)
        refuse(Fault::kValue, name, " must be one or two integers");
      const int64_t size = given[std::min(index, given.size() - 1)];
      if (size < least || size > kLargestOption) refuse(Fault::kValue, name, " is out of range");
      return size;
    };
    kernel = option(kKernel, 1);
    stride = option(kStride, 1);
    padding = option(kPadding, 0);
    dilation = option(kDilation, 1);
    const bool rounds_up = request.parameters[kCeilMode][0] != 0;
    const int64_t room =
        input + 2 * padding - (kernel - 1) * dilation - 1 + (rounds_up ? stride - 1 : 0);
    if (padding > kernel / 2 || room < 0 || input == 0)
      refuse(Fault::kValue, "the windows do not fit x of shape ", request.inputs[0].shape);
    output = room / stride + 1;
    if (rounds_up && (output - 1) * stride >= input + padding) --output;
  }

  Taps taps(int64_t position) const {
    const int64_t start = position * stride - padding;
    const int64_t skipped = start < 0 ? divide_up(-start, dilation) : 0;
    const int64_t count = std::min(kernel, divide_up(input - start, dilation)) - skipped;
    return {count > 0 ? start + skipped * dilation : 0, std::max<int64_t>(count, 0),
            std::min(kernel, input + padding - start)};
  }

  int64_t input;
  int64_t kernel;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
  int64_t output;
};

Request checked(Request request) {
  if (request.device != kHost || request.backend == Backend::kOneDnn ||
      request.backend == Backend::kCuda)
    refuse(Fault::kUnsupported, "only backend 'simd' has pooling");
  if (request.inputs[0].shape.size() != 4)
    refuse(Fault::kValue, "x must have four axes, got shape ", request.inputs[0].shape);
  return request;
}

View with_channels_last(const View& images) {
  View view = images;
  std::rotate(view.shape.begin() + 1, view.shape.begin() + 2, view.shape.end());
  std::rotate(view.strides.begin() + 1, view.strides.begin() + 2, view.strides.end());
  return view;
}

class PoolPlan : public Plan {
 public:
  PoolPlan(const Key& source, bool is_mean)
      : Plan(source, checked(source.unpack())), rows_(request, 0), columns_(request, 1) {
    const InputSpec& x = request.inputs[0];
    results = {dense_layout(x.dtype, {x.shape[0], x.shape[1], rows_.output, columns_.output},
                            {0, 2, 3, 1})};
    reason = "only simd has pooling";
    const KernelSet& kernels = kernels_for(compute_type(x.dtype));
    kernel_ = is_mean ? kernels.mean : kernels.maximum;
    const double reads = static_cast<double>(element_count(results[0].shape)) *
                         static_cast<double>(std::min(rows_.kernel, rows_.input)) *
                         static_cast<double>(std::min(columns_.kernel, columns_.input));
    multiplications = reads;
    useful_threads_ = static_cast<int64_t>(std::clamp(reads / kReadsPerTask, 1.0, 1e6));
  }

  bool is_long(Pass /*pass*/) const override { return useful_threads_ > 1; }
  bool may_overwrite(Pass /*pass*/, int /*output*/, int /*input*/) const override { return false; }
  std::string implementation() const override { return std::string("simd:") + isa_name(); }
  Extent extent(int /*result*/, int axis) const override {
    return axis < 2 ? Extent::of(0, axis) : Extent{{}, results[0].shape[axis], 1};
  }

  void run(const Arguments& arguments) const override {
    if (element_count(results[0].shape) == 0) return;
    const DType dtype = results[0].dtype;
    const View given = with_channels_last(*arguments.inputs[0]);
    const View out = with_channels_last(*arguments.outputs[0]);
    std::unique_ptr<Temporary> copy;
    const View& x = dense_array(given, dtype, copy);
    if (is_dense(out, dtype)) return pool(x, out.data);
    const Temporary dense(dtype, out.shape);
    pool(x, dense.view().data);
    elementwise::copy(dense.view(), out);
  }

 private:
  void pool(const View& x, char* out) const {
    const int64_t channels = x.shape[3];
    const int64_t item = size_of(x.dtype);
    const int64_t pixel = channels * item;
    const int64_t blocks = divide_up(channels, kChannelsPerTask);
    const bool counts_padding = request.parameters[kCountsPadding][0] != 0;
    Team(useful_threads_).for_each(x.shape[0] * rows_.output * blocks, [&](int64_t task) {
      const int64_t line = task / blocks;
      const int64_t first = task % blocks * kChannelsPerTask;
      const Axis::Taps rows = rows_.taps(line % rows_.output);
      const int64_t start = (line / rows_.output * rows_.input + rows.first) * columns_.input;
      for (int64_t position = 0; position < columns_.output; ++position) {
        const Axis::Taps columns = columns_.taps(position);
        const int64_t terms =
            counts_padding ? rows.with_padding * columns.with_padding : rows.count * columns.count;
        // A step that passes the image's end is never taken.
        const Window window{x.data + (start + columns.first) * pixel + first * item,
                            rows.count,
                            columns.count,
                            std::min(rows_.dilation, rows_.input) * columns_.input * pixel,
                            std::min(columns_.dilation, columns_.input) * pixel,
                            std::min(kChannelsPerTask, channels - first),
                            x.dtype,
                            static_cast<double>(terms)};
        kernel_(window, out + (line * columns_.output + position) * pixel + first * item);
      }
    });
  }

  const Axis rows_;
  const Axis columns_;
  KernelSet::Kernel kernel_;
  int64_t useful_threads_;
};

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  for (const bool is_mean : {false, true}) {
    operations.push_back({is_mean ? "average_pool" : "max_pool",
                          {{"x", true}},
                          {{"kernel", ParameterKind::kSizes},
                           {"stride", ParameterKind::kSizes},
                           {"padding", ParameterKind::kSizes},
                           {"dilation", ParameterKind::kSizes},
                           {"ceil_mode", ParameterKind::kFlag},
                           {"count_padding", ParameterKind::kFlag}},
                          nullptr,
                          false,
                          [is_mean](const Key& key, const Features&) {
                            return std::make_unique<PoolPlan>(key, is_mean);
                          }});
    operations.back().has_one_backend = true;
  }
}

}  // namespace dnnact::pooling
