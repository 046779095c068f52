#include "ops/conv/cpu/direct.h"

#include <algorithm>

#include "base/rounding.h"
#include "ops/conv/cpu/job.h"
#include "ops/conv/cpu/strips.h"
#include "ops/conv/simd/kernel_set.h"
#include "ops/conv/tiling.h"
#include "ops/elementwise/copy.h"
#include "runtime/isa.h"
#include "runtime/team.h"

namespace dnnact::conv {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr int64_t kFewChannels = 4;
constexpr int64_t kTasksPerThread = 4;

bool has_plain_channels(const View& images) {
  return images.strides.back() == size_of(images.dtype) && !images.byte_swapped;
}

bool takes_images(const Geometry& sizes, DType dtype) {
  return dtype == kFloat || (dtype == DType::kBFloat16 && sizes.is_depthwise());
}

// A task is some positions with some strips of filters. No sum depends on the cuts.
void share_out(const Job& job, const Geometry& sizes) {
  const KernelSet& kernels = kernels_for(kFloat);
  const int64_t outputs = element_count(sizes.output_shape());
  const int64_t positions = outputs / sizes.filters;
  const int64_t strips = divide_up(sizes.filters, kernels.strip);
  // A depthwise product needs a load of its own.
  const int64_t most = most_tasks(sizes, sizes.is_depthwise() ? 3 : 1);
  const Team team(most);
  const int64_t wanted = team.size() > 1 ? std::min(most, kTasksPerThread * team.size()) : 1;

  // Threads share out the larger of the weight and the images. By positions, a thread mostly reads
  // what it wrote in the layer before.
  const bool by_filters =
      element_count(sizes.weight_shape()) > element_count(sizes.input_shape()) + outputs;
  const int64_t tiles_wanted = by_filters ? divide_up(wanted, strips) : wanted;
  int64_t length = std::max(divide_up(positions, tiles_wanted), 2 * kernels.tile);
  const bool takes_lines = length >= (sizes.is_pointwise() ? 4 : 1) * job.line_length();
  length = round_up(length, takes_lines ? job.line_length() : kernels.tile);
  const int64_t tiles = divide_up(positions, length);
  const int64_t blocks = std::min(strips, divide_up(wanted, tiles));
  team.for_each(tiles * blocks, [&](int64_t task) {
    const int64_t first = (by_filters ? task % tiles : task / blocks) * length;
    const int64_t block = by_filters ? task / tiles : task % blocks;
    const int64_t filter = strips * block / blocks * kernels.strip;
    const int64_t end = std::min(strips * (block + 1) / blocks * kernels.strip, sizes.filters);
    job.compute({first, std::min(length, positions - first)}, {filter, end - filter});
  });
}

}  // namespace

bool can_run_directly(const Geometry& sizes) {
  const KernelSet& kernels = kernels_for(kFloat);
  const bool fills_strips = sizes.filters / sizes.groups % kernels.strip == 0;
  return sizes.axes.size() < 3 && sizes.filters % kernels.lanes == 0 &&
         (sizes.groups == 1 || sizes.is_depthwise() || fills_strips);
}

bool is_faster_directly(const Problem& problem) {
  const Geometry& sizes = problem.whole;
  const auto& inputs = problem.request.inputs;
  const auto is_float = [](const InputSpec& own) { return !own.is_present || own.dtype == kFloat; };
  const bool has_dtypes = takes_images(sizes, inputs[kX].dtype) &&
                          takes_images(sizes, problem.dtype) &&
                          std::all_of(inputs.begin() + kWeight, inputs.end(), is_float);
  // With bfloat16 products, oneDNN has twice the rate.
  const bool has_weight = problem.packing() != Packing::kNone && !problem.multiplies_bfloat16();
  const bool is_thin = sizes.groups > 1 || sizes.is_pointwise() || sizes.channels <= kFewChannels;
  return can_run_directly(sizes) && has_weight && has_dtypes && problem.has_channels_last &&
         is_thin;
}

void forward_directly(const Geometry& sizes, const View& x, const View& weight,
                      const Ending& ending) {
  std::unique_ptr<Temporary> x_copy;
  std::unique_ptr<Temporary> residual_copy;
  std::optional<Temporary> sums;
  const auto fits = [&](const View& images) {
    return has_plain_channels(images) && takes_images(sizes, images.dtype);
  };
  const View& images = fits(x) ? x : dense_array(x, kFloat, x_copy);
  Ending own = ending;
  if (ending.residual && (!fits(*ending.residual) || ending.residual->dtype != kFloat))
    own.residual = dense_array(*ending.residual, kFloat, residual_copy);
  if (!fits(ending.out) || (ending.out.dtype != kFloat && !is_clamp(ending)))
    own.out = sums.emplace(kFloat, ending.out.shape).view();
  pool::Scratch bias_copy;
  const View no_bias{{kFloat, {0}, {0}}};
  const char* bias = Window(ending.bias != nullptr ? *ending.bias : no_bias, {0}, {sizes.filters})
                         .read(kFloat, bias_copy);
  const std::shared_ptr<const WeightCopy> strips = in_strips(weight);
  share_out(Job(sizes, images, *strips, bias, std::move(own)), sizes);
  if (sums) elementwise::copy(sums->view(), ending.out);
}

}  // namespace dnnact::conv
