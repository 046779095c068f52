#include "cpu/loop.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "core/pool.h"
#include "cpu/float_mode.h"
#include "cpu/isa.h"
#include "cpu/sum.h"
#include "cpu/threads.h"

namespace dnnact::cpu {
namespace {

// A thread is worth waking for this many bytes of a cheap operation.
constexpr int64_t kBytesPerThread = int64_t{96} << 10;
// A job that moves more would only push its inputs out of the last-level cache.
constexpr int64_t kStreamingBytes = int64_t{32} << 20;

int64_t useful_threads(const Job& job) {
  const int64_t cost = job.op->flushes || job.op->is_fused ? 4 : 1;
  return job.count() / (kBytesPerThread / size_of(job.compute) / cost);
}

// An extreme parameter could magnify a subnormal, or be one.
bool should_flush(const Job& job) {
  return job.op->flushes && std::all_of(job.reals.begin(), job.reals.end(), [](double real) {
           return real == 0 || (std::abs(real) > 1e-20 && std::abs(real) < 1e20);
         });
}

bool should_stream(const Job& job) {
  int64_t bytes = 0;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const Operand& operand = job.operands[slot];
    if (operand.source != Operand::Source::kMemory) continue;
    int64_t own = size_of(operand.dtype);
    for (const Axis& axis : job.axes) own *= axis.strides[slot] != 0 ? axis.size : 1;
    bytes += own;
    // In place, the line has just been read and is in the cache anyway.
    for (int input = 0; input < kOutX && slot >= kOutX; ++input) {
      if (job.operands[input].data == operand.data) return false;
    }
  }
  return bytes > kStreamingBytes;
}

class TileRunner {
 public:
  TileRunner(const Job& job, const TileEngine* engine)
      : engine_(engine),
        kernel_(kernels_for(job.compute).formulas[job.op->id][static_cast<int>(job.pass)]),
        block_(kernels_for(job.compute).block) {}

  void operator()(const Tile& tile) const {
    engine_ != nullptr ? engine_->run(tile) : run_kernel(kernel_, block_, tile);
  }

 private:
  const TileEngine* engine_;
  Kernel kernel_;
  int64_t block_;
};

// A small job on dense arrays is one tile, and setting up the loop would cost more than it does.
bool run_as_one_tile(const Job& job, const TileRunner& run_tile) {
  if (job.axes.size() != 1) return false;
  Tile tile;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const Operand& operand = job.operands[slot];
    if (operand.present() && !usable_in_place(job, slot, job.axes[0].strides[slot])) return false;
    tile.ports[slot] = operand.present() ? dense_port(operand.data, operand.dtype,
                                                      job.accumulate ? Store::kAdd : Store::kPlain)
                                         : unused_port(job.compute);
  }
  tile.count = job.axes[0].size;
  std::copy(job.reals.begin(), job.reals.end(), tile.reals);
  const FloatMode mode(should_flush(job));
  run_tile(tile);
  return true;
}

// One thread's buffers, and its walk over a range of tasks.
class Worker {
 public:
  // `parted` is the job with its parted output sent to partial sums, `part_bytes` apart.
  Worker(const Job& job, const Job& parted, int64_t part_bytes, const Tiling& tiling)
      : tiling_(tiling), part_bytes_(part_bytes), streaming_(should_stream(job)) {
    char* next = thread_scratch(ScratchUser::kLoop, tiling.scratch_bytes());
    const auto take = [&next](int64_t bytes) { return std::exchange(next, next + bytes); };
    spare_ = take(tiling.buffer_bytes);
    for (int slot = 0; slot < kSlotCount; ++slot) {
      tile_.ports[slot] = unused_port(job.compute);
      if (!job.operands[slot].present()) continue;
      Stage& stage = stages_[slot].emplace(slot == tiling.parted_slot() ? parted : job, tiling,
                                           slot, take(tiling.buffer_bytes), spare_);
      if (slot == source_slot(job)) source_ = &stage;
      if (!job.is_summed(slot)) continue;
      const int64_t bytes = 2 * tiling.open_totals(slot) * tiling.total_bytes[slot - kOutX];
      sums_[slot - kOutX].emplace(job, tiling, slot, stage, take(bytes));
    }
    std::copy(job.reals.begin(), job.reals.end(), tile_.reals);
  }

  void run(int64_t first_task, int64_t last_task, const TileRunner& run_tile) {
    tiling_.plain_rows ? run_rows(first_task, last_task, run_tile)
                       : run_tasks(first_task, last_task, run_tile);
    if (streaming_) finish_streaming();
  }

 private:
  struct Progress {
    int64_t index;
    int64_t count;
  };

  // From one row to the next only the pointers move, which matters when rows are short.
  void run_rows(int64_t row, int64_t end, const TileRunner& run_tile) {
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
        if (port.store == Store::kStream && down.strides[slot] % 64 != 0)
          port.store = Store::kPlain;
      }
      for (const int64_t stop = std::min(end, row - row % down.size + down.size); row < stop;
           ++row) {
        run_tile(tile_);
        for (int slot = 0; slot < kSlotCount; ++slot) tile_.ports[slot].data += down.strides[slot];
      }
    }
  }

  void run_tasks(int64_t first_task, int64_t last_task, const TileRunner& run_tile) {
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
          if (tile_.ports[kOutX].step != 0 || tile_.ports[kOutY].step != 0) run_tile(tile_);
          for (const int slot : {kOutX, kOutY}) {
            close(cursor, slot, part, {round, rounds}, {i, inner});
          }
        }
      }
      if (++part == tiling_.parts) part = 0;
    }
  }

  void open(const Cursor& cursor) {
    const int64_t steps = cursor.steps();
    tile_.count = tiling_.row * steps;
    for (int slot = 0; slot < kSlotCount; ++slot) {
      std::optional<Stage>& stage = stages_[slot];
      if (!stage) continue;
      const int64_t offset = cursor.offsets()[slot];
      if (slot < kOutX) {
        tile_.ports[slot] = stage->input(offset, steps);
      } else {
        std::optional<Sum>& sum = sums_[slot - kOutX];
        tile_.ports[slot] =
            sum ? sum->open(tile_, steps, *source_) : stage->output(offset, streaming_);
      }
    }
  }

  // The parted output sums over a task's rounds, and the other over each round's tiles.
  void close(const Cursor& cursor, int slot, int64_t part, Progress round, Progress tile) {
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

  const Tiling& tiling_;
  const int64_t part_bytes_;
  const bool streaming_;
  char* spare_;
  const Stage* source_ = nullptr;
  std::optional<Stage> stages_[kSlotCount];
  std::optional<Sum> sums_[2];
  Tile tile_;
};

void run_tiles(const Job& job, const TileRunner& run_tile, const Team& team) {
  Tiling tiling(job, team.size());
  const auto run_with = [&](const Job& parted, int64_t part_bytes) {
    team.share(tiling.independent * tiling.parts, [&](int64_t first, int64_t last) {
      const FloatMode mode(should_flush(job));
      Worker(job, parted, part_bytes, tiling).run(first, last, run_tile);
    });
  };
  if (tiling.parts == 1) return run_with(job, 0);

  const int slot = tiling.parted_slot();
  Job parted = job;
  parted.accumulate = false;
  const int64_t part_bytes = make_dense(parted, slot, job.compute);
  const pool::Buffer partials(part_bytes * tiling.parts);
  parted.operands[slot].data = partials.data();
  tiling.order_tiles(parted);
  run_with(parted, part_bytes);

  const Job combine = combine_job(parted, job, slot, tiling.parts, part_bytes);
  run_tiles(combine, TileRunner(combine, nullptr), Team(1));
}

}  // namespace

void run_loop(const Job& job, const TileEngine* engine) {
  const TileRunner run_tile(job, engine);
  const int64_t useful = useful_threads(job);
  if (useful > 1 || !run_as_one_tile(job, run_tile)) run_tiles(job, run_tile, Team(useful));
}

}  // namespace dnnact::cpu
