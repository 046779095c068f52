#include "ops/elementwise/cpu/tiling.h"

#include <algorithm>

#include "ops/elementwise/simd/kernel_set.h"

namespace dnnact::elementwise {

int64_t Tiling::count() const {
  int64_t tiles = 1;
  for (const Axis& loop : loops) tiles *= loop.size;
  return tiles;
}

Tiling cut(const Job& job, int64_t capacity, int last_axis, int64_t multiple) {
  int axis = 0;
  int64_t step_size = 1;
  while (axis < last_axis && step_size * job.axes[axis].size <= capacity / 2)
    step_size *= job.axes[axis++].size;
  const int64_t size = job.axes[axis].size;
  const int64_t most = capacity / step_size;
  int64_t steps = divide_up(size, round_up(divide_up(size, most), multiple));
  // In whole blocks, where the size of a step allows it.
  const int64_t per_block = kLongestBlock / std::min(step_size & -step_size, kLongestBlock);
  if (steps < size && per_block <= most)
    steps = std::min(round_up(steps, per_block), most / per_block * per_block);
  return cut_at(job, axis, steps);
}

Tiling cut_at(const Job& job, int axis, int64_t steps) {
  Tiling tiling;
  tiling.axis = axis;
  for (int i = 0; i < axis; ++i) tiling.step_size *= job.axes[i].size;
  const int64_t size = job.axes[axis].size;
  tiling.steps = std::min(steps, size);
  tiling.loops.assign(job.axes.begin() + axis, job.axes.end());
  Axis& pieces = tiling.loops[0];
  pieces.size = divide_up(size, tiling.steps);
  for (int64_t& stride : pieces.strides) stride *= tiling.steps;
  tiling.last_steps = size - (pieces.size - 1) * tiling.steps;
  return tiling;
}

TileIterator::TileIterator(const Tiling& tiling, int64_t tile) : tiling_(tiling) {
  for (const Axis& loop : tiling.loops) {
    const int64_t index = tile % loop.size;
    tile /= loop.size;
    index_.push_back(index);
    for (int slot = 0; slot < kSlotCount; ++slot) offsets_[slot] += index * loop.strides[slot];
  }
}

}  // namespace dnnact::elementwise
