#include "cpu/worker.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/float_mode.h"

namespace dnnact::cpu {

Worker::Worker(const Job& job, const Job& parted, int64_t part_bytes, const Tiling& tiling,
               const TileRunner& run_flat)
    : tiling_(tiling),
      run_flat_(run_flat),
      part_bytes_(part_bytes),
      streamed_(choose_streamed(job)) {
  char* next = thread_scratch(ScratchUser::kLoop, tiling.scratch_bytes(job));
  const auto take = [&next](int64_t bytes) { return std::exchange(next, next + bytes); };
  spare_ = take(tiling.buffer_bytes);
  for (int slot = 0; slot < kSlotCount; ++slot) {
    tile_.ports[slot] = unused_port(job.compute);
    if (!job.operands[slot].present()) continue;
    Stage& stage = stages_[slot].emplace(slot == tiling.parted_slot() ? parted : job, tiling, slot,
                                         take(tiling.buffer_bytes), spare_);
    if (slot == source_slot(job)) source_ = &stage;
    if (!job.is_summed(slot)) continue;
    const int64_t bytes = 2 * tiling.open_totals(slot) * tiling.total_bytes[slot - kOutX];
    sums_[slot - kOutX].emplace(job, tiling, slot, stage, take(bytes));
  }
  std::copy(job.reals.begin(), job.reals.end(), tile_.reals);
  tile_.row = job.axes[0].size;
}

Worker::~Worker() {
  if (streamed_[kOutX] || streamed_[kOutY]) finish_streaming();
}

void Worker::run(int64_t first_task, int64_t last_task) {
  tiling_.plain_rows ? run_plain_rows(first_task, last_task) : run_tasks(first_task, last_task);
}

// From one row to the next only the pointers move, which matters when rows are short.
void Worker::run_plain_rows(int64_t row, int64_t end) {
  const Axis& down = tiling_.outer[1];
  while (row < end) {
    open(Cursor(tiling_, row));
    for (int slot = 0; slot < kSlotCount; ++slot) {
      Port& port = tile_.ports[slot];
      const int64_t bytes = tile_.count * port.step;
      // What follows a short row in memory may be a gap, so look ahead to a later row.
      if (bytes > 0 && bytes < 4 * kUsualAhead && std::abs(down.strides[slot]) < (1 << 24)) {
        port.ahead = static_cast<int32_t>(down.strides[slot] * divide_up(kUsualAhead, bytes));
      }
      if (port.store == Store::kStream && down.strides[slot] % 64 != 0) port.store = Store::kPlain;
    }
    for (const int64_t stop = std::min(end, row - row % down.size + down.size); row < stop; ++row) {
      run_flat_(tile_);
      for (int slot = 0; slot < kSlotCount; ++slot) tile_.ports[slot].data += down.strides[slot];
    }
  }
}

void Worker::run_tasks(int64_t first_task, int64_t last_task) {
  const int64_t length = tiling_.parted_tiles();
  const int64_t inner = tiling_.secondary_tiles > 1 ? tiling_.primary_tiles : 1;
  const auto start = [&](int64_t part) { return length * part / tiling_.parts; };
  int64_t part = first_task % tiling_.parts;
  Cursor cursor(tiling_, (first_task / tiling_.parts * length + start(part)) * inner);
  for (int64_t task = first_task; task < last_task; ++task) {
    const int64_t rounds = tiling_.parts == 1 ? length : start(part + 1) - start(part);
    for (int64_t round = 0; round < rounds; ++round) {
      for (int64_t i = 0; i < inner; ++i, cursor.advance()) {
        open(cursor);
        compute();
        for (const int slot : {kOutX, kOutY})
          close(cursor, slot, part, {round, rounds}, {i, inner});
      }
    }
    if (++part == tiling_.parts) part = 0;
  }
}

void Worker::open(const Cursor& cursor) {
  const int64_t steps = cursor.steps();
  tile_.count = tiling_.row * steps;
  if (tiling_.split == 0) tile_.row = steps;
  // A row's last register overlaps its neighbour, unless the row is whole registers.
  const bool may_stream = !tiling_.row_kernel || (tile_.row & (tiling_.row_kernel->lanes - 1)) == 0;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    std::optional<Stage>& stage = stages_[slot];
    if (!stage) continue;
    const int64_t offset = cursor.offsets()[slot];
    if (slot < kOutX) {
      tile_.ports[slot] = stage->input(offset, steps);
    } else {
      std::optional<Sum>& sum = sums_[slot - kOutX];
      tile_.ports[slot] = sum ? sum->open(tile_, steps, *source_)
                              : stage->output(offset, may_stream && streamed_[slot]);
    }
  }
}

void Worker::compute() {
  if (const std::optional<RowKernel>& kernel = tiling_.row_kernel) {
    // It reads even an input that no wanted gradient uses, so give it something of that size.
    for (const int slot : {kInX, kInY}) {
      if (!stages_[slot] && !kernel->constant[slot]) tile_.ports[slot] = tile_.ports[kIncoming];
    }

    kernel->run(tile_);
  } else if (tile_.ports[kOutX].step != 0 || tile_.ports[kOutY].step != 0) {
    run_flat_(tile_);
  }
}

// The parted output sums over a task's rounds, and the other over each round's tiles.
void Worker::close(const Cursor& cursor, int slot, int64_t part, Progress round, Progress tile) {
  std::optional<Stage>& stage = stages_[slot];
  std::optional<Sum>& sum = sums_[slot - kOutX];
  const int64_t offset = cursor.offsets()[slot];
  if (sum) {
    const bool parted = slot == tiling_.parted_slot();
    const Progress own = parted ? round : tile;
    sum->close(parted ? tile.index : 0, own.index == 0, own.index + 1 == own.count,
               parted ? offset + part * part_bytes_ : offset);

  } else if (stage && !stage->in_place()) {
    stage->write(offset, cursor.steps(), stage->buffer());
  }
}

}  // namespace dnnact::cpu
