#include "cpu/tiling.h"

#include <algorithm>

namespace dnnact::cpu {
namespace {

// In elements. On the broadcast rows of the benchmark, staged tiles of 1024 are 3% slower.
constexpr int64_t kStagedTile = 4096;
constexpr int64_t kUnstagedTile = 131072;
constexpr int64_t kSmallestTile = 256;
constexpr int64_t kFoldedTileBytes = int64_t{64} << 10;

// Several tiles for each thread let a slow one be helped, but each costs a little.
constexpr int64_t kTilesPerThread = 8;
constexpr int64_t kShortestShared = 32768;

constexpr int64_t kTasksWanted = 64;
constexpr int64_t kLeastTilesPerPart = 8;
constexpr int64_t kTotalsBudget = int64_t{128} << 10;
constexpr int64_t kPartialsBudget = int64_t{256} << 10;

bool rows_need_no_staging(const Job& job) {
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!job.operands[slot].present()) continue;
    const int64_t stride = job.axes[0].strides[slot];
    const bool constant = stride == 0 && slot < kOutX;
    if (job.is_summed(slot) || !(constant || usable_in_place(job, slot, stride))) return false;
  }
  return true;
}

}  // namespace

Tiling::Tiling(const Job& job, int threads, const TileEngine* engine) {
  if (engine != nullptr || !cut_for_row_kernel(job)) {
    const int64_t first = job.axes[0].size;
    if (rows_need_no_staging(job) && (job.axes.size() == 1 || first >= kShortestLoneRow)) {
      cut_unstaged(job, threads, engine);
      return;
    }
    const bool folds = job.is_linear() && (job.is_summed(kOutX) || job.is_summed(kOutY));
    cut_staged(job, folds ? kFoldedTileBytes / size_of(job.compute) : kStagedTile,
               job.axes.size() - 1);
  }
  choose_parts(job);
}

bool Tiling::cut_for_row_kernel(const Job& job) {
  const std::optional<RowKernel> kernel = find_row_kernel(job);
  if (!kernel) return false;
  const auto fills_buffer = [&](int slot) {
    return job.is_summed(slot) && !kernel->constant[slot];
  };
  const bool buffered = fills_buffer(kOutX) || fills_buffer(kOutY);
  cut_staged(job, buffered ? kStagedTile : kLongestRow, kernel->last_axis);
  if (row * steps < std::min(kSmallestTile, job.count()) || row * last_steps < kernel->lanes)
    return false;
  if (!buffered) size_buffers(job, divide_up(row * steps, job.axes[0].size));
  row_kernel = kernel;
  return true;
}

void Tiling::cut_unstaged(const Job& job, int threads, const TileEngine* engine) {
  const int64_t first = job.axes[0].size;
  const bool few_rows = job.count() / first < 8 * int64_t{threads};
  const int64_t share = job.count() / threads;
  const bool subdivide = threads > 1 && engine == nullptr;
  const int64_t capacity = subdivide
                               ? std::clamp(share / kTilesPerThread, kShortestShared, kUnstagedTile)
                               : kUnstagedTile;
  shape_tile(job, capacity, few_rows ? threads : 1, 0);
  if (engine != nullptr) set_steps(first, engine->best_length(share).value_or(steps));
  order_tiles(job);
  plain_rows = job.axes.size() > 1 && steps == first;
  for (int slot = 0; slot < kOutX; ++slot) {
    plain_rows = plain_rows && (!job.operands[slot].present() || job.axes[0].strides[slot] != 0);
  }
  size_buffers(job, 1);  // only a constant is ever staged
}

void Tiling::cut_staged(const Job& job, int64_t capacity, int last_axis) {
  for (;; capacity /= 2) {
    shape_tile(job, capacity, 1, last_axis);
    order_tiles(job);
    const int64_t open = open_totals(secondary()) * total_bytes[secondary() - kOutX];
    if (open <= kTotalsBudget || capacity <= kSmallestTile) break;
  }
  size_buffers(job, row * steps);
}

void Tiling::size_buffers(const Job& job, int64_t values) {
  // Stages swap buffers, and gather an operand in its own dtype before they convert it.
  int64_t widest = size_of(job.compute);
  for (const Operand& operand : job.operands) {
    if (operand.source == Operand::Source::kMemory)
      widest = std::max(widest, size_of(operand.dtype));
  }
  // The odd padding keeps the buffers from all mapping to the same cache sets.
  buffer_bytes = round_up(values * widest, kBlockBytes) + kBlockBytes + 64;
}

void Tiling::shape_tile(const Job& job, int64_t capacity, int64_t pieces_multiple, int last_axis) {
  split = 0;
  row = 1;
  while (split < last_axis && row * job.axes[split].size <= capacity / 2) {
    row *= job.axes[split++].size;
  }
  const int64_t size = job.axes[split].size;
  const int64_t most = capacity / row;
  // Equal pieces, in whole blocks where the row allows it.
  steps = divide_up(size, round_up(divide_up(size, most), pieces_multiple));
  const int64_t whole_blocks = kLongestBlock / std::min(row & -row, kLongestBlock);
  if (steps < size && whole_blocks <= most) {
    steps = std::min({round_up(steps, whole_blocks), most / whole_blocks * whole_blocks, size});
  }
  set_steps(size, steps);
}

void Tiling::set_steps(int64_t size, int64_t wanted) {
  steps = std::min(wanted, size);
  last_steps = size - (divide_up(size, steps) - 1) * steps;
}

void Tiling::order_tiles(const Job& job) {
  Axes between;
  between.assign(job.axes.begin() + split, job.axes.end());
  between[0].size = divide_up(between[0].size, steps);
  for (int64_t& stride : between[0].strides) stride *= steps;

  const auto sums_over = [&](int slot, const Axis& axis) {
    return job.operands[slot].present() && axis.strides[slot] == 0;
  };
  int64_t tiles[2] = {1, 1};
  for (const int slot : {kOutX, kOutY}) {
    for (const Axis& axis : between) tiles[slot - kOutX] *= sums_over(slot, axis) ? axis.size : 1;
    int64_t bytes = size_of(job.compute);
    for (int i = 0; i <= split; ++i) {
      if (job.axes[i].strides[slot] != 0) bytes *= i == split ? steps : job.axes[i].size;
    }
    total_bytes[slot - kOutX] = job.is_summed(slot) ? round_up<int64_t>(bytes, 64) : 0;
  }
  // The secondary output keeps a total open for each of the primary's tiles: choose the cheaper.
  const bool both = tiles[0] > 1 && tiles[1] > 1;
  const bool y_leads = both ? tiles[1] * total_bytes[0] < tiles[0] * total_bytes[1] : tiles[1] > 1;
  primary = y_leads ? kOutY : kOutX;
  primary_tiles = tiles[primary - kOutX];
  secondary_tiles = tiles[secondary() - kOutX];

  outer.clear();
  independent = 1;
  for (int group = 0; group < 3; ++group) {
    for (int i = 0; i < between.size(); ++i) {
      const Axis& axis = between[i];
      if (group != (sums_over(primary, axis) ? 0 : sums_over(secondary(), axis) ? 1 : 2)) continue;
      if (i == 0) split_position = outer.size();
      if (group == 2) independent *= axis.size;
      outer.push_back(axis);
    }
  }
}

void Tiling::choose_parts(const Job& job) {
  const int64_t part_bytes = job.distinct_count(parted_slot()) * size_of(job.compute);
  const int64_t budget = std::max(kPartialsBudget, job.count() / 16);
  const int64_t most =
      std::min({divide_up(kTasksWanted, independent), parted_tiles(),
                primary_tiles * secondary_tiles / kLeastTilesPerPart, budget / part_bytes});
  while (2 * parts <= most) parts *= 2;
}

int64_t Tiling::scratch_bytes(const Job& job) const {
  int64_t bytes = buffer_bytes;  // the spare
  for (const Operand& operand : job.operands) bytes += operand.present() ? buffer_bytes : 0;
  for (const int slot : {kOutX, kOutY}) bytes += 2 * open_totals(slot) * total_bytes[slot - kOutX];
  return bytes;
}

Cursor::Cursor(const Tiling& tiling, int64_t tile) : tiling_(tiling) {
  for (const Axis& axis : tiling.outer) {
    const int64_t index = tile % axis.size;
    tile /= axis.size;
    index_.push_back(index);
    for (int slot = 0; slot < kSlotCount; ++slot) offsets_[slot] += index * axis.strides[slot];
  }
}

}  // namespace dnnact::cpu
