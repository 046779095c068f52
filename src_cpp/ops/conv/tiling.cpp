#include "ops/conv/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/rounding.h"

namespace dnnact::conv {
namespace {

// A block of the weight, and a tile's input and sums, stay in the second-level cache together.
constexpr int64_t kBlockItems = 144 << 10;
constexpr int64_t kTileItems = 128 << 10;
// oneDNN's kernels are at their best with four registers of filters, used for this many positions.
constexpr int64_t kWidthUnit = 64;
constexpr int64_t kFewestPositions = 160;
// About 20 microseconds' worth, where moving an item costs as much as a few multiply-adds.
constexpr double kWorkPerTask = 1e6;
constexpr double kWorkPerItem = 8;
constexpr int64_t kTasksWanted = 8;
// oneDNN's offsets into float32 arrays have 31 bits.
constexpr int64_t kMostItems = int64_t{1} << 28;

// With other padding, oneDNN 3.2 takes a reference kernel, or one that gets the edges wrong.
bool is_ordinary(const Axis& axis) {
  const int64_t zeros = std::max(axis.before, axis.after);
  return zeros == 0 || (axis.dilation == 1 && zeros <= std::min<int64_t>(axis.kernel / 2, 3) &&
                        axis.input >= axis.kernel);
}

int64_t items_moved(const Geometry& sizes) {
  return element_count(sizes.input_shape()) + element_count(sizes.output_shape());
}

// A size near `wanted`, and at least `least`, that cuts `total` into pieces with little left over.
// An even number of them suits more teams.
int64_t even_cut(int64_t total, int64_t wanted, int64_t least) {
  const int64_t most = std::max<int64_t>(total / std::max<int64_t>(least, 1), 1);
  const int64_t usual = std::min(divide_up(total, std::max<int64_t>(wanted, 1)), most);
  const int64_t reach = std::min<int64_t>(usual / 3, 16) + (usual > 1 ? 1 : 0);
  const auto cost = [&](int64_t size) {
    const auto count = static_cast<double>(divide_up(total, size));
    return static_cast<double>(size) * count / static_cast<double>(total) +
           0.3 * std::fmod(count, 2) / count +
           0.02 * std::abs(std::log(count / static_cast<double>(usual)));
  };
  int64_t best = divide_up(total, usual);
  for (int64_t count = std::max<int64_t>(usual - reach, 1); count <= std::min(usual + reach, most);
       ++count) {
    if (cost(divide_up(total, count)) < cost(best)) best = divide_up(total, count);
  }
  return best;
}

}  // namespace

Tiling::Tiling(const Geometry& whole) : piece_(whole), first_input_(whole.axes.size() + 2, 0) {
  const double work =
      whole.multiply_adds() + kWorkPerItem * static_cast<double>(items_moved(whole));
  useful_threads_ = static_cast<int64_t>(std::min(work / kWorkPerTask, 1e6));
  if (whole.depth() == whole.channels / whole.groups) sample();
  cut_filters();
  if (whole.batch > 0) cut_images();
  for (int i = 0; i < piece_.axes.size(); ++i) {
    if (!is_ordinary(piece_.axes[i])) pad_by_copying(i, piece_.axes[i].output());
  }
  input_shape_ = piece_.input_shape();
  output_shape_ = piece_.output_shape();
  for (const Dims& shape : {input_shape_, output_shape_, piece_.weight_shape()}) {
    if (element_count(shape) <= kMostItems) continue;
    refuse(Fault::kUnsupported, "x or weight is too large: oneDNN would get a piece of shape ",
           shape, ", and takes at most 2**28 elements");
  }
}

void Tiling::sample() {
  for (Axis& axis : piece_.axes) {
    const int64_t outputs = axis.output();
    const int64_t before = std::min(divide_up(axis.before, axis.stride), outputs);
    const int64_t first = before * axis.stride - axis.before;
    const int64_t count =
        std::clamp<int64_t>(divide_up(axis.input - first, axis.stride), 0, outputs - before);
    samples_.push_back({count > 0 ? first : 0, axis.stride, count});
    skips_inputs_ = skips_inputs_ || count < axis.input;
    axis = {count, 1, 1, 1, before, outputs - before - count};
  }
}

View Tiling::sampled(View images) const {
  for (int i = 0; i < samples_.size(); ++i) {
    images.data += samples_[i].first * images.strides[1 + i];
    images.strides[1 + i] *= samples_[i].step;
    images.shape[1 + i] = samples_[i].count;
  }
  return images;
}

void Tiling::cut_filters() {
  if (piece_.groups > 1) return;  // whose blocks would each need a copy of their channels
  const int64_t most = std::max<int64_t>(kBlockItems / piece_.depth() / kWidthUnit, 1) * kWidthUnit;
  if (piece_.filters <= most) return;
  const int64_t units = divide_up(piece_.filters, kWidthUnit);
  blocks_ = divide_up(units, even_cut(units, most / kWidthUnit, 1));
  if (blocks_ == 1) return;
  const int64_t width = round_up<int64_t>(divide_up(piece_.filters, blocks_), 16);
  blocks_ = divide_up(piece_.filters, width);
  piece_.filters = width;
}

void Tiling::cut_images() {
  const int64_t batch = piece_.batch;
  const int64_t positions = element_count(piece_.output_shape()) / piece_.filters;
  const int64_t for_threads = divide_up(std::min(useful_threads_, kTasksWanted), blocks_);
  const int64_t tiles =
      std::clamp<int64_t>(std::max(divide_up(items_moved(piece_), kTileItems), for_threads), 1,
                          std::max<int64_t>(positions / kFewestPositions, 1));
  piece_.batch = tiles < batch ? even_cut(batch, divide_up(batch, tiles), 1) : 1;
  image_groups_ = divide_up(batch, piece_.batch);
  if (tiles <= batch) return;

  while (cut_axis_ + 1 < piece_.axes.size() && piece_.axes[cut_axis_].output() == 1) ++cut_axis_;
  const Axis axis = piece_.axes[cut_axis_];
  // A band's inputs overlap those of its neighbours only.
  const int64_t least = divide_up(axis.span() - 1, axis.stride);
  const int64_t rows =
      even_cut(axis.output(), divide_up(axis.output(), divide_up(tiles, batch)), least);
  bands_ = divide_up(axis.output(), rows);
  if (bands_ > 1) pad_by_copying(cut_axis_, rows);
}

void Tiling::pad_by_copying(int axis, int64_t outputs) {
  Axis& own = piece_.axes[axis];
  partitions_input_ = partitions_input_ && own.span() == 1 && own.stride == 1;
  first_input_[1 + axis] = -own.before;
  own.before = own.after = 0;
  own.input = (outputs - 1) * own.stride + own.span();
}

Window Tiling::input(const View& x, int64_t tile) const {
  Dims first = first_input_;
  first[0] = tile / bands_ * piece_.batch;
  first[1 + cut_axis_] +=
      band_of(tile) * output_shape_[1 + cut_axis_] * piece_.axes[cut_axis_].stride;
  return {x, first, input_shape_};
}

Window Tiling::output(const View& y, int64_t tile, int64_t block) const {
  Dims first(output_shape_.size(), 0);
  first[0] = tile / bands_ * piece_.batch;
  first[1 + cut_axis_] = band_of(tile) * output_shape_[1 + cut_axis_];
  first.back() = block * piece_.filters;
  return {y, first, output_shape_};
}

Window filters_of(const View& weight, int64_t block, const Dims& block_shape) {
  Dims first(block_shape.size(), 0);
  first[0] = block * block_shape[0];
  return {weight, first, block_shape};
}

}  // namespace dnnact::conv
