#include "ops/conv/cpu/patches.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/rounding.h"
#include "ops/conv/parts.h"
#include "ops/conv/tiling.h"
#include "ops/elementwise/copy.h"
#include "ops/linear/cpu/multiply.h"
#include "ops/product/packed_weight.h"
#include "runtime/float_mode.h"
#include "runtime/team.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr int64_t kItem = sizeof(float);
// A task's patches stay in the second-level cache.
constexpr int64_t kTileItems = 64 << 10;
constexpr int64_t kMostRows = 256;

// Reads patches as (taps..., channels) from float32 images whose channels are dense.
class Patches {
 public:
  Patches(const Geometry& sizes, const View& x)
      : images_(x.data), image_stride_(x.strides[0]), channels_(sizes.channels / sizes.groups) {
    const int missing = kAxes - sizes.axes.size();
    for (int i = 0; i < kAxes; ++i) {
      axes_[i] = i < missing ? Axis{1, 1, 1, 1, 0, 0} : sizes.axes[i - missing];
      strides_[i] = i < missing ? 0 : x.strides[1 + i - missing];
      outputs_[i] = axes_[i].output();
    }
  }

  // Positions count through all outputs of all images.
  void read(int64_t position, int64_t group, char* to) const {
    std::array<int64_t, kAxes> starts{};
    for (int i = kAxes - 1; i >= 0; --i) {
      starts[i] = position % outputs_[i] * axes_[i].stride - axes_[i].before;
      position /= outputs_[i];
    }
    read_from<0>(images_ + position * image_stride_ + group * channels_ * kItem, starts, to);
  }

 private:
  static constexpr int kAxes = 3;

  // `from` is null in the padding. Returns the end of what it wrote.
  template <int kAxis>
  char* read_from(const char* from, const std::array<int64_t, kAxes>& starts, char* to) const {
    if constexpr (kAxis == kAxes) {
      const int64_t bytes = channels_ * kItem;
      from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
      return to + bytes;
    } else {
      const Axis& axis = axes_[kAxis];
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        const int64_t input = starts[kAxis] + tap * axis.dilation;
        const bool is_inside = from != nullptr && input >= 0 && input < axis.input;
        to = read_from<kAxis + 1>(is_inside ? from + input * strides_[kAxis] : nullptr, starts, to);
      }
      return to;
    }
  }

  const char* images_;
  int64_t image_stride_;
  int64_t channels_;  // of one group
  std::array<Axis, kAxes> axes_{};
  std::array<int64_t, kAxes> strides_{};
  std::array<int64_t, kAxes> outputs_{};
};

// `sums` has a row for each position. A task is some positions with one group of filters.
void multiply_patches(const Geometry& sizes, const View& x, const View& weight,
                      const Matrix& sums) {
  const int64_t depth = sizes.depth();
  std::unique_ptr<Temporary> weight_copy;
  const View channels_last = with_channels_last(weight, sizes.axes.size());
  const View& ordered = dense_array(channels_last, kFloat, weight_copy);
  const Matrix filters = Matrix::dense(ordered.data, kFloat, sizes.filters, depth);
  const Patches patches(sizes, x);
  const int64_t width = sizes.filters / sizes.groups;

  const Team team(most_tasks(sizes));
  const int64_t rows = std::min(std::clamp<int64_t>(kTileItems / depth, 1, kMostRows),
                                divide_up(sums.rows, team.size()));
  team.share(divide_up(sums.rows, rows) * sizes.groups, [&](Team::Member& member) {
    const Temporary buffer(kFloat, {rows, depth});
    member.for_each([&](int64_t task) {
      const int64_t first = task / sizes.groups * rows;
      const int64_t group = task % sizes.groups;
      const Range positions{first, std::min(rows, sums.rows - first)};
      const Range own{group * width, width};
      const Matrix tile = buffer.matrix().part({0, positions.count}, {0, depth});
      for (int64_t i = 0; i < tile.rows; ++i) patches.read(first + i, group, tile.at(i, 0));
      linear::multiply_alone(tile, filters.part(own, {0, depth}),
                             Epilogue{kFloat, sums.part(positions, own)});
    });
  });
}

void compute_sums(const Geometry& sizes, const View& x, const View& weight, const Temporary& sums) {
  const std::vector<Part> parts = split(sizes);
  for (const Part& part : parts) {
    if (part.is_empty) {
      elementwise::fill_with_zeros(part.outputs_of(sums.view()));
    } else if (parts.size() == 1) {
      multiply_patches(part.sizes, part.inputs_of(x), part.taps_of(weight), sums.matrix());
    } else {
      const Temporary own(kFloat, part.sizes.output_shape());
      multiply_patches(part.sizes, part.inputs_of(x), part.taps_of(weight), own.matrix());
      elementwise::copy(own.view(), part.outputs_of(sums.view()));
    }
  }
}

// Adds the bias and the residual, and applies the activation, in place.
void finish(const Matrix& sums, const Ending& ending) {
  std::unique_ptr<Temporary> bias_copy;
  std::unique_ptr<Temporary> residual_copy;
  const auto rows_of = [&](const View& dense, int64_t rows) {
    return Matrix::dense(dense.data, kFloat, rows, sums.columns);
  };
  Epilogue epilogue{kFloat, sums};
  if (ending.bias != nullptr)
    epilogue.bias = rows_of(dense_array(*ending.bias, kFloat, bias_copy), 1);
  if (ending.residual)
    epilogue.addend = rows_of(dense_array(*ending.residual, kFloat, residual_copy), sums.rows);
  if (ending.kept) epilogue.kept = rows_of(*ending.kept, sums.rows);
  epilogue.activation = ending.activation;
  epilogue.reals = ending.reals;

  const int64_t rows = divide_up(kTileItems, sums.columns);
  const int64_t tasks = divide_up(sums.rows, rows);
  Team(tasks).for_each(tasks, [&](int64_t task) {
    const FloatMode mode(false);
    const Range own{task * rows, std::min(rows, sums.rows - task * rows)};
    epilogue(sums.part(own, {0, sums.columns}), own.first, 0);
  });
}

}  // namespace

void forward_by_patches(const Geometry& sizes, const View& x, const View& weight,
                        const Ending& ending) {
  std::unique_ptr<Temporary> x_copy;
  const auto unpacked = weight.packed != nullptr ? weight.packed->in({}) : nullptr;
  const Temporary sums(kFloat, ending.out.shape);
  compute_sums(sizes, dense_array(x, kFloat, x_copy), unpacked ? unpacked->plain() : weight, sums);
  finish(sums.matrix(), ending);
  elementwise::copy(sums.view(), ending.out);
}

}  // namespace dnnact::conv
