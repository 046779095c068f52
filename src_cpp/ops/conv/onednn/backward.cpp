#include <algorithm>
#include <cstring>

#include "ops/conv/onednn/passes.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"
#include "runtime/team.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;

// With too few tasks for the threads, a sum of `terms` is split into parts, which are then added.
int64_t parts_for(const Tiling& tiling, int64_t tasks, int64_t terms) {
  const int64_t threads = std::clamp<int64_t>(tiling.useful_threads(), 1, usable_threads());
  return std::min(divide_up(threads, tasks), terms);
}

View item_of(const View& stack, int64_t index) {
  View item = stack;
  item.data += index * stack.strides[0];
  item.shape.assign(stack.shape.begin() + 1, stack.shape.end());
  item.strides.assign(stack.strides.begin() + 1, stack.strides.end());
  return item;
}

}  // namespace

void backward_data(const Tiling& tiling, const Convolution& convolution, const View& dz,
                   const View& weight, const View& dx, bool accumulate) {
  const auto reordered = in_format(weight, convolution.backward_format());
  const int64_t tiles = tiling.tiles();
  const int64_t count = element_count(tiling.piece().input_shape());
  // Bands that overlap add to what is there: the even ones first, and then the odd ones.
  const bool overlaps = !tiling.partitions_input();
  const int turns = overlaps ? 2 : 1;
  const int64_t parts = parts_for(tiling, divide_up(tiles, turns), tiling.blocks());
  // A half is rounded once, and additions are quickest with the channels last.
  const bool is_direct = parts == 1 && (!overlaps || is_dense(dx, kFloat));
  Dims shape{is_direct ? 0 : parts};
  for (const int64_t size : dx.shape) shape.push_back(size);
  const Temporary stack(kFloat, shape);
  const bool adds = overlaps || (is_direct && accumulate);
  if (overlaps && !(is_direct && accumulate))
    elementwise::fill_with_zeros(is_direct ? dx : stack.view());

  for (int turn = 0; turn < turns; ++turn) {
    std::vector<int64_t> chosen;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (tiling.band_of(tile) % turns == turn) chosen.push_back(tile);
    }
    const auto tasks = static_cast<int64_t>(chosen.size()) * parts;
    Team(tiling.useful_threads()).for_each(tasks, [&](int64_t task) {
      const int64_t tile = chosen[task / parts];
      const int64_t part = task % parts;
      const Window target = tiling.input(is_direct ? dx : item_of(stack.view(), part), tile);
      pool::Scratch own_sums;
      pool::Scratch dz_copy;
      char* direct = adds ? nullptr : target.in_place(kFloat);
      char* sums = direct != nullptr ? direct : own_sums.take(count * size_of(kFloat));
      for (int64_t block = part; block < tiling.blocks(); block += parts) {
        const char* terms = tiling.output(dz, tile, block).read(kFloat, dz_copy);
        add_to(sums, count, block == part,
               [&](char* to) { convolution.backward_data(terms, reordered->block(block), to); });
      }
      if (direct == nullptr)
        elementwise::copy_alone(target.inside_of(sums, kFloat), target.inside(), adds);
    });
  }
  if (!is_direct) elementwise::sum_into(stack.view(), dx, kFloat, accumulate);
}

void backward_weights(const Tiling& tiling, const Convolution& convolution, const View& dz,
                      const View& x, const View& dweight, bool accumulate) {
  const BlockLayout& layout = convolution.gradient_layout();
  const int64_t count = layout.bytes() / size_of(kFloat);
  const int64_t blocks = tiling.blocks();
  const int64_t parts = parts_for(tiling, blocks, tiling.tiles());
  const Temporary stack(kFloat, {parts > 1 ? blocks * parts : 0, round_up<int64_t>(count, 16)});
  std::unique_ptr<Temporary> x_copy;
  const View& images = blocks > 1 ? dense_array(x, kFloat, x_copy) : x;

  Team(tiling.useful_threads()).for_each(blocks * parts, [&](int64_t task) {
    const int64_t block = task / parts;
    const int64_t first = task % parts * tiling.tiles() / parts;
    const int64_t last = (task % parts + 1) * tiling.tiles() / parts;
    pool::Scratch own_sums;
    pool::Scratch dz_copy;
    pool::Scratch input_copy;
    char* sums = parts > 1 ? stack.matrix().at(task, 0) : own_sums.take(layout.bytes());
    for (int64_t tile = first; tile < last; ++tile) {
      const char* terms = tiling.output(dz, tile, block).read(kFloat, dz_copy);
      const char* input = tiling.input(images, tile).read(kFloat, input_copy);
      add_to(sums, count, tile == first,
             [&](char* to) { convolution.backward_weights(terms, input, to); });
    }
    if (parts == 1) layout.restore(sums, dweight, block * layout.rows(), accumulate);
  });
  if (parts == 1) return;
  add_up(stack.matrix().part({0, blocks * parts}, {0, count}), parts);
  Team(std::min(tiling.useful_threads(), blocks)).for_each(blocks, [&](int64_t block) {
    layout.restore(stack.matrix().at(block * parts, 0), dweight, block * layout.rows(), accumulate);
  });
}

}  // namespace dnnact::conv
