#include "ops/elementwise/cpu/schedule.h"

#include <algorithm>
#include <cstdlib>

#include "ops/elementwise/cpu/streaming.h"

namespace dnnact::elementwise {
namespace {

// In elements. On the broadcast rows of the benchmark, buffered tiles of 1024 are 3% slower.
constexpr int64_t kBufferedTile = 4096;
constexpr int64_t kLongTile = 131072;
constexpr int64_t kSmallestTile = 256;
constexpr int64_t kFoldedTileBytes = int64_t{64} << 10;

// Several tiles for each thread let a slow one be helped, but each costs a little.
constexpr int64_t kTilesPerThread = 8;
constexpr int64_t kShortestShared = 32768;

constexpr int64_t kTasksWanted = 64;
constexpr int64_t kLeastTilesPerSplit = 8;
constexpr int64_t kTotalsBudget = int64_t{128} << 10;
constexpr int64_t kPartialsBudget = int64_t{256} << 10;

// --- The tile

bool repeats_along_rows(const Job& job, int slot) {
  return slot < kOutX && job.operands[slot].present() && job.axes[0].strides[slot] == 0;
}

// Whether no operand needs a buffer as long as the tile.
bool rows_lie_ready(const Job& job) {
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!job.operands[slot].present() || repeats_along_rows(job, slot)) continue;
    if (job.is_summed(slot) || !usable_in_place(job, slot, job.axes[0].strides[slot])) return false;
  }
  return job.axes.size() == 1 || job.axes[0].size >= kShortestLoneRow;
}

Tiling cut_long_rows(const Job& job, int threads, const TileEngine* engine, bool may_stack) {
  const int64_t length = job.axes[0].size;
  const int64_t share = job.count() / threads;
  const int64_t capacity = threads > 1 && engine == nullptr
                               ? std::clamp(share / kTilesPerThread, kShortestShared, kLongTile)
                               : kLongTile;
  const bool few_rows = job.count() / length < kTilesPerThread * threads;
  if (may_stack && !few_rows && 2 * length <= kShortestShared)
    return cut_at(job, 1, kShortestShared / 2 / length);
  const std::optional<int64_t> best = engine != nullptr ? engine->best_length(share) : std::nullopt;
  return best ? cut_at(job, 0, *best) : cut(job, capacity, 0, few_rows ? threads : 1);
}

// Orders the loops so that sums finish early: first those that only one output sums over, then the
// other's, then the rest.
Reduction order_loops(const Job& job, Tiling& tiling) {
  const auto sums_over = [&](int slot, const Axis& loop) {
    return job.operands[slot].present() && loop.strides[slot] == 0;
  };
  Reduction reduction;
  int64_t tiles[2] = {1, 1};
  for (const int slot : {kOutX, kOutY}) {
    for (const Axis& loop : tiling.loops)
      tiles[slot - kOutX] *= sums_over(slot, loop) ? loop.size : 1;
    int64_t bytes = job.is_summed(slot) ? size_of(job.compute) : 0;
    for (int i = 0; i <= tiling.axis; ++i) {
      if (job.axes[i].strides[slot] != 0)
        bytes *= i == tiling.axis ? tiling.steps : job.axes[i].size;
    }
    reduction.total_bytes[slot - kOutX] = round_up<int64_t>(bytes, 64);
  }
  // The later output keeps a total open for each of the earlier one's tiles: choose the cheaper.
  const bool both = tiles[0] > 1 && tiles[1] > 1;
  const bool y_first =
      both ? tiles[1] * reduction.total_bytes[0] < tiles[0] * reduction.total_bytes[1]
           : tiles[1] > 1;
  const int first = y_first ? kOutY : kOutX;
  const int second = y_first ? kOutX : kOutY;
  reduction.outer = both ? second : first;
  reduction.rounds = tiles[reduction.outer - kOutX];
  reduction.tiles_per_round = both ? tiles[first - kOutX] : 1;

  const Axes unordered = tiling.loops;
  tiling.loops.clear();
  for (int rank = 0; rank < 3; ++rank) {
    for (int i = 0; i < unordered.size(); ++i) {
      const Axis& loop = unordered[i];
      if (rank != (sums_over(first, loop) ? 0 : sums_over(second, loop) ? 1 : 2)) continue;
      if (i == 0) tiling.axis_loop = tiling.loops.size();
      if (rank == 2) reduction.groups *= loop.size;
      tiling.loops.push_back(loop);
    }
  }
  return reduction;
}

// The same tiles in the same order, after an operand has been replaced.
void follow_new_strides(Schedule& schedule) {
  schedule.tiling = cut_at(schedule.job, schedule.tiling.axis, schedule.tiling.steps);
  order_loops(schedule.job, schedule.tiling);
}

// Halves the tile until the open totals fit their budget.
void cut_buffered(Schedule& schedule, int64_t capacity, int last_axis) {
  const Job& job = schedule.job;
  const Reduction& reduction = schedule.reduction;
  do {
    schedule.tiling = cut(job, capacity, last_axis);
    schedule.reduction = order_loops(job, schedule.tiling);
  } while (reduction.totals_bytes(reduction.outer) > 2 * kTotalsBudget &&
           (capacity /= 2) >= kSmallestTile);
}

// Returns how many values a buffer must hold, or 0 if no row kernel suits the job.
int64_t cut_for_row_kernel(Schedule& schedule) {
  const Job& job = schedule.job;
  const std::optional<RowKernel> kernel = find_row_kernel(job);
  if (!kernel) return 0;
  const auto fills_buffer = [&](int slot) {
    return job.is_summed(slot) && !is_per_row(kernel->form, job.pass, slot);
  };
  const bool buffered = fills_buffer(kOutX) || fills_buffer(kOutY);
  const bool is_plain = job.pass == Pass::kForward && job.axes[0].size <= kLongestRow;
  cut_buffered(schedule,
               buffered   ? kBufferedTile
               : is_plain ? kShortestShared
                          : kLongestRow,
               kernel->last_axis);
  const Tiling& tiling = schedule.tiling;
  if (tiling.size() < std::min(kSmallestTile, job.count()) ||
      tiling.step_size * tiling.last_steps < kernels_for(job.compute).lanes)
    return 0;
  schedule.row_kernel = kernel;
  return buffered ? tiling.size() : divide_up(tiling.size(), job.axes[0].size);
}

// Sets the kind and the tiling, and returns how many values a buffer must hold.
int64_t choose_tile(Schedule& schedule, int threads, const TileEngine* engine) {
  const Job& job = schedule.job;
  schedule.kind = job.has_sums() ? Schedule::Kind::kReduction : Schedule::Kind::kBuffered;
  if (const int64_t values = engine == nullptr ? cut_for_row_kernel(schedule) : 0) return values;
  if (rows_lie_ready(job)) {
    const bool direct = !repeats_along_rows(job, kIncoming) && !repeats_along_rows(job, kInX) &&
                        !repeats_along_rows(job, kInY);
    if (direct) schedule.kind = Schedule::Kind::kDirect;
    schedule.tiling = cut_long_rows(job, threads, engine, direct);
    return 1;  // only a constant is buffered
  }
  const bool folds = job.is_linear() && job.has_sums();
  cut_buffered(schedule, folds ? kFoldedTileBytes / size_of(job.compute) : kBufferedTile,
               job.axes.size() - 1);
  return schedule.tiling.size();
}

int64_t buffer_bytes(const Job& job, int64_t values) {
  int64_t widest = size_of(job.compute);
  for (const Operand& operand : job.operands) {
    if (operand.source == Operand::Source::kMemory)
      widest = std::max(widest, size_of(operand.dtype));
  }
  // The odd padding keeps the buffers from all mapping to the same cache sets.
  return round_up(values * widest, kBlockBytes) + kBlockBytes + 64;
}

// --- Sums

void split_rounds(Schedule& schedule) {
  Job& job = schedule.job;
  Reduction& reduction = schedule.reduction;
  const int64_t bytes = job.distinct_count(reduction.outer) * size_of(job.compute);
  const int64_t budget = std::max(kPartialsBudget, job.count() / 16);
  const int64_t most = std::min({divide_up(kTasksWanted, reduction.groups), reduction.rounds,
                                 reduction.rounds * reduction.tiles_per_round / kLeastTilesPerSplit,
                                 budget / bytes});
  if (most < 2) return;
  reduction.split_bytes = make_dense(job, reduction.outer, job.compute);
  follow_new_strides(schedule);
  while (2 * reduction.splits <= most) reduction.splits *= 2;
}

Reduction::Terms choose_terms(const Schedule& schedule, int slot) {
  using Terms = Reduction::Terms;
  const Job& job = schedule.job;
  if (!job.is_summed(slot)) return Terms::kNone;
  if (schedule.access[slot].per_row) return Terms::kRowSums;
  if (schedule.row_kernel || !job.is_linear()) return Terms::kFromKernel;
  // A stack is read later, so nothing may write over the source meanwhile.
  const bool alone = !job.operands[slot == kOutX ? kOutY : kOutX].present();
  const int source = job.source_slot();
  if (alone && schedule.tiling.axis == 0 && schedule.reduction.rounds > 1 &&
      usable_in_place(job, source, job.axes[0].strides[source]))
    return Terms::kStackedSource;
  for (int i = 0; i <= schedule.tiling.axis; ++i) {
    if (job.axes[i].strides[slot] == 0) return Terms::kFoldedSource;
  }
  return Terms::kFromKernel;
}

// --- The operands

// What follows a short row in memory may be a gap, so look ahead to a later row.
int32_t prefetch_distance(int64_t row_bytes, int64_t row_stride) {
  if (row_bytes >= 4 * int64_t{kUsualAhead} || std::abs(row_stride) >= (1 << 24))
    return kUsualAhead;
  return static_cast<int32_t>(row_stride * divide_up(kUsualAhead, row_bytes));
}

Access choose_access(const Schedule& schedule, int slot, bool streamed) {
  const Job& job = schedule.job;
  const Operand& operand = job.operands[slot];
  const std::optional<RowKernel>& rows = schedule.row_kernel;
  Access access;
  if (!operand.present()) return access;
  const bool is_partial = schedule.reduction.splits > 1 && slot == schedule.reduction.outer;
  access.adds = slot >= kOutX && job.accumulate && !is_partial;
  access.per_row = rows && is_per_row(rows->form, job.pass, slot);

  const Runs runs = runs_in_tile(job, schedule.tiling, slot, access.per_row);
  const bool is_flat = runs.size() == 1 && usable_in_place(job, slot, runs[0].stride);
  const bool by_rows = rows || schedule.kind == Schedule::Kind::kDirect;
  const bool in_place =
      access.per_row ? is_flat && operand.dtype == job.compute : is_flat || by_rows;
  access.kind = in_place && !job.is_summed(slot) ? Access::Kind::kInPlace : Access::Kind::kBuffered;
  if (by_rows && schedule.tiling.axis > 0) {
    access.row_stride = access.per_row ? size_of(job.compute) : job.axes[1].strides[slot];
    if (!rows && !is_flat) {
      access.prefetch =
          prefetch_distance(job.axes[0].size * size_of(operand.dtype), access.row_stride);
    }
  }
  // A row kernel's last register overlaps its neighbour, unless the row is whole registers.
  if (streamed && (access.row_stride % 64 == 0 || (rows && is_flat)))
    access.streaming_unit = rows ? kernels_for(job.compute).lanes : 1;
  return access;
}

// A row kernel reads even an input that no wanted gradient uses, so it gets one of that size.
void stand_in_for_unread_inputs(Schedule& schedule, RowForm form) {
  Job& job = schedule.job;
  for (const int slot : {kInX, kInY}) {
    if (job.operands[slot].present() || is_per_row(form, job.pass, slot)) continue;
    job.operands[slot] = job.operands[kIncoming];
    for (Axis& axis : job.axes) axis.strides[slot] = axis.strides[kIncoming];
    follow_new_strides(schedule);
  }
}

}  // namespace

Runs runs_in_tile(const Job& job, const Tiling& tiling, int slot, bool per_row) {
  Runs runs;
  for (int i = per_row ? 1 : 0; i <= tiling.axis; ++i) {
    const Run run{i == tiling.axis ? tiling.steps : job.axes[i].size, job.axes[i].strides[slot]};
    const bool merges = !runs.empty() && run.stride == runs.back().stride * runs.back().size;
    if (!merges) runs.push_back({1, run.stride});
    runs.back().size *= run.size;
  }
  if (runs.empty()) runs.push_back({1, 0});  // the one value of a piece of a row
  return runs;
}

Schedule choose_schedule(const Job& job, int threads, const TileEngine* engine) {
  Schedule schedule(job);
  schedule.buffer_bytes = buffer_bytes(job, choose_tile(schedule, threads, engine));
  if (schedule.row_kernel) stand_in_for_unread_inputs(schedule, schedule.row_kernel->form);
  if (schedule.kind == Schedule::Kind::kReduction) split_rounds(schedule);
  const Streamed streamed = choose_streamed(job);
  for (int slot = 0; slot < kSlotCount; ++slot)
    schedule.access[slot] = choose_access(schedule, slot, streamed[slot]);
  for (const int slot : {kOutX, kOutY})
    schedule.reduction.terms[slot - kOutX] = choose_terms(schedule, slot);
  return schedule;
}

}  // namespace dnnact::elementwise
