#include "ops/conv/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/rounding.h"
#include "onednn/library.h"

namespace dnnact::conv {
namespace {

// A block of the weight, and a tile's input and sums, stay in a second-level cache of 1 MiB
// together. They do not follow the machine's, since they decide the order of sums.
constexpr int64_t kBlockItems = 144 << 10;
constexpr int64_t kTileItems = 128 << 10;
constexpr int64_t kWidthUnit = 64;
constexpr int64_t kRegisterWidth = 16;
constexpr double kWorkPerTask = 1e6;
// Even two threads finish more evenly with so many, if they cost nothing.
constexpr int64_t kFewestTasks = 8;
// oneDNN's offsets into float32 arrays have 31 bits.
constexpr int64_t kMostItems = int64_t{1} << 28;

// The least that a task has. oneDNN's kernels are at their best with the first, and each later one
// gives up some of that for more tasks.
struct Grain {
  int64_t filters;
  int64_t positions;
};
constexpr Grain kGrains[] = {{64, 160}, {64, 48}, {32, 48}, {32, 24}, {16, 24}, {16, 6}};

// With other padding, oneDNN 3.2 takes a reference kernel, or one that gets the edges wrong. Its
// weight gradient needs an output between the two edges that sees no padding, and is not trusted
// with padding along the depth at all.
bool is_ordinary(const Axis& axis, bool is_depth) {
  if (onednn::takes_any_padding()) return true;
  const int64_t zeros = std::max(axis.before, axis.after);
  const bool is_small = axis.dilation == 1 && zeros <= std::min<int64_t>(axis.kernel / 2, 3);
  return zeros == 0 || (is_small && !is_depth && axis.input >= axis.kernel + axis.stride - 1);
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

int64_t most_tasks(const Geometry& sizes, double cost) {
  const double work =
      cost * sizes.multiply_adds() + kWorkPerItem * static_cast<double>(items_moved(sizes));
  return static_cast<int64_t>(std::min(work / kWorkPerTask, 1e6));
}

Tiling::Tiling(const Geometry& whole, int64_t tasks_wanted)
    : piece_(whole), first_input_(whole.axes.size() + 2, 0), useful_threads_(most_tasks(whole)) {
  if (whole.depth() == whole.channels / whole.groups) sample();
  const Tiling uncut = *this;
  const int64_t positions = element_count(piece_.output_shape()) / piece_.filters;
  for (const Grain& grain : kGrains) {
    // Tiles are cheaper than blocks, so find out first how many of those there can be.
    *this = uncut;
    cut_images(std::min(tasks_wanted, positions), grain.positions);
    const int64_t blocks =
        std::min(divide_up(tasks_wanted, tiles()), whole.filters / grain.filters);
    *this = uncut;
    cut_filters(blocks);
    const int64_t tasks = std::max(tasks_wanted, std::min(useful_threads_, kFewestTasks));
    cut_images(divide_up(grain.positions < kGrains[0].positions ? tasks_wanted : tasks, blocks_),
               grain.positions);
    if (4 * tiles() * blocks_ >= 3 * tasks_wanted) break;
  }
  for (int i = 0; i < piece_.axes.size(); ++i) {
    if (!is_ordinary(piece_.axes[i], piece_.axes.size() - i == 3))
      pad_by_copying(i, piece_.axes[i].output());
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

void Tiling::cut_filters(int64_t blocks_wanted) {
  if (piece_.groups > 1) return;  // whose blocks would each need a copy of their channels
  const int64_t most = std::max<int64_t>(kBlockItems / piece_.depth() / kWidthUnit, 1) * kWidthUnit;
  const int64_t units = divide_up(piece_.filters, kWidthUnit);
  const int64_t for_cache =
      piece_.filters <= most ? 1 : divide_up(units, even_cut(units, most / kWidthUnit, 1));
  if (std::max(for_cache, blocks_wanted) == 1) return;
  int64_t width = round_up(divide_up(piece_.filters, for_cache), kRegisterWidth);
  if (blocks_wanted > for_cache) {
    const int64_t share = piece_.filters / blocks_wanted;
    const int64_t unit = share >= kWidthUnit       ? kWidthUnit
                         : share >= kWidthUnit / 2 ? kWidthUnit / 2
                                                   : kRegisterWidth;
    width = share / unit * unit;
  }
  blocks_ = divide_up(piece_.filters, width);
  piece_.filters = width;
}

void Tiling::cut_images(int64_t tiles_wanted, int64_t fewest_positions) {
  const int64_t batch = piece_.batch;
  const int64_t positions = element_count(piece_.output_shape()) / piece_.filters;
  const int64_t for_cache =
      std::min(divide_up(items_moved(piece_), kTileItems), positions / kGrains[0].positions);
  const int64_t tiles =
      std::max({for_cache, std::min(tiles_wanted, positions / fewest_positions), int64_t{1}});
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

}  // namespace dnnact::conv
