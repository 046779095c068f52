#include "ops/elementwise/cpu/executors.h"

#include <utility>

#include "ops/elementwise/cpu/sum.h"
#include "runtime/float_mode.h"
#include "runtime/thread_buffer.h"

namespace dnnact::elementwise {
namespace {

// Calls run(first, last) on each member for the tasks that it takes.
template <class Run>
void take_tasks(const Schedule& schedule, Team::Member& member, const Run& run) {
  const FloatMode mode(flushes(*schedule.job.formula, schedule.job.reals));
  while (const std::optional<Team::Tasks> tasks = member.take()) run(tasks->first, tasks->last);
  if ((schedule.access[kOutX].streaming_unit | schedule.access[kOutY].streaming_unit) != 0)
    finish_streaming();
}

// One thread's buffers, and the tile that it is working on.
class Workspace {
 public:
  Workspace(const Schedule& schedule, const FlatKernel& kernel)
      : schedule_(schedule),
        kernel_(kernel),
        tile_(blank_tile(schedule.job.compute, schedule.job.reals)) {
    char* next = reserve(schedule);
    const auto take = [&next](int64_t bytes) { return std::exchange(next, next + bytes); };
    spare_ = take(schedule.buffer_bytes);
    for (int slot = 0; slot < kSlotCount; ++slot) {
      if (schedule.access[slot].kind != Access::Kind::kBuffered) continue;
      Stage& stage = stages_[slot].emplace(schedule, slot, take(schedule.buffer_bytes), spare_);
      if (slot < kOutX || schedule.reduction.terms[slot - kOutX] == Reduction::Terms::kNone)
        continue;
      sums_[slot - kOutX].emplace(schedule, slot, stage,
                                  take(schedule.reduction.totals_bytes(slot)));
    }
  }

  // The caller does this before its helpers start, so that failing leaves the outputs untouched.
  static char* reserve(const Schedule& schedule) {
    thread_local ThreadBuffer scratch;
    int64_t bytes = schedule.buffer_bytes;
    for (const Access& access : schedule.access)
      bytes += access.kind == Access::Kind::kBuffered ? schedule.buffer_bytes : 0;
    return scratch.take(bytes + schedule.reduction.totals_bytes(kOutX) +
                        schedule.reduction.totals_bytes(kOutY));
  }

  // Stages the inputs, runs the kernel, and writes the outputs that are not summed.
  void compute(const TileIterator& at) {
    const Tiling& tiling = schedule_.tiling;
    const int64_t steps = at.steps();
    tile_.count = tiling.step_size * steps;
    tile_.row_length = tiling.axis == 0 ? steps : schedule_.job.axes[0].size;
    for (int slot = 0; slot < kSlotCount; ++slot) {
      if (schedule_.access[slot].kind != Access::Kind::kUnused)
        tile_.ports[slot] = port(slot, at.offsets()[slot], steps);
    }
    if (schedule_.row_kernel) {
      schedule_.row_kernel->run(tile_);
    } else if (tile_.ports[kOutX].step != 0 || tile_.ports[kOutY].step != 0) {
      kernel_(tile_);
    }
    for (const int slot : {kOutX, kOutY}) {
      std::optional<Stage>& stage = stages_[slot];
      if (stage && !sum(slot)) stage->write(at.offsets()[slot], steps, stage->buffer());
    }
  }

  std::optional<Sum>& sum(int slot) { return sums_[slot - kOutX]; }

 private:
  Port port(int slot, int64_t offset, int64_t steps) {
    std::optional<Stage>& stage = stages_[slot];
    if (!stage)
      return schedule_.access[slot].port(schedule_.job.operands[slot], offset, tile_.row_length);
    if (slot < kOutX) return stage->input(offset, steps);
    std::optional<Sum>& terms = sum(slot);
    return terms ? terms->open(tile_, steps) : stage->output(Store::kPlain);
  }

  const Schedule& schedule_;
  const FlatKernel& kernel_;
  Tile tile_;
  char* spare_;
  std::optional<Stage> stages_[kSlotCount];
  std::optional<Sum> sums_[2];
};

// One split of one group.
void reduce(Workspace& workspace, const Reduction& reduction, TileIterator& at, int64_t split,
            int64_t rounds) {
  std::optional<Sum>& outer = workspace.sum(reduction.outer);
  const int inner_slot = reduction.outer == kOutX ? kOutY : kOutX;
  std::optional<Sum>& inner = workspace.sum(inner_slot);
  const int64_t tiles = reduction.tiles_per_round;
  for (int64_t round = 0; round < rounds; ++round) {
    for (int64_t i = 0; i < tiles; ++i, at.advance()) {
      workspace.compute(at);
      if (outer) {
        outer->close(i, round == 0, round + 1 == rounds,
                     at.offsets()[reduction.outer] + split * reduction.split_bytes);
      }
      if (inner) inner->close(0, i == 0, i + 1 == tiles, at.offsets()[inner_slot]);
    }
  }
}

}  // namespace

void run_direct(const Schedule& schedule, const FlatKernel& kernel, const Team& team) {
  const Job& job = schedule.job;
  const bool has_rows = schedule.tiling.axis > 0;
  team.share(schedule.tiling.count(), [&](Team::Member& member) {
    Tile tile = blank_tile(job.compute, job.reals);
    take_tasks(schedule, member, [&](int64_t first, int64_t last) {
      for (TileIterator at(schedule.tiling, first); first < last; ++first, at.advance()) {
        tile.count = has_rows ? job.axes[0].size : at.steps();
        for (int slot = 0; slot < kSlotCount; ++slot) {
          if (!job.operands[slot].present()) continue;
          tile.ports[slot] =
              schedule.access[slot].port(job.operands[slot], at.offsets()[slot], tile.count);
        }
        for (int64_t rows = has_rows ? at.steps() : 1; rows > 0; --rows) {
          kernel(tile);
          for (Port& port : tile.ports) port.data += port.row_stride;
        }
      }
    });
  });
}

void run_buffered(const Schedule& schedule, const FlatKernel& kernel, const Team& team) {
  Workspace::reserve(schedule);
  team.share(schedule.tiling.count(), [&](Team::Member& member) {
    Workspace workspace(schedule, kernel);
    take_tasks(schedule, member, [&](int64_t first, int64_t last) {
      for (TileIterator at(schedule.tiling, first); first < last; ++first, at.advance())
        workspace.compute(at);
    });
  });
}

void run_reduction(const Schedule& schedule, const FlatKernel& kernel, const Team& team) {
  const Reduction& reduction = schedule.reduction;
  const int64_t splits = reduction.splits;
  const auto first_round = [&](int64_t split) { return reduction.rounds * split / splits; };
  Workspace::reserve(schedule);
  team.share(reduction.groups * splits, [&](Team::Member& member) {
    Workspace workspace(schedule, kernel);
    take_tasks(schedule, member, [&](int64_t first, int64_t last) {
      int64_t split = first % splits;
      const int64_t round = first / splits * reduction.rounds + first_round(split);
      TileIterator at(schedule.tiling, round * reduction.tiles_per_round);
      for (; first < last; ++first, split = split + 1 == splits ? 0 : split + 1) {
        const int64_t rounds =
            splits == 1 ? reduction.rounds : first_round(split + 1) - first_round(split);
        reduce(workspace, reduction, at, split, rounds);
      }
    });
  });
}

}  // namespace dnnact::elementwise
