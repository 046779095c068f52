#include "cpu/loop.h"

#include <algorithm>
#include <cmath>

#include "core/pool.h"
#include "cpu/float_mode.h"
#include "cpu/threads.h"
#include "cpu/worker.h"

namespace dnnact::cpu {
namespace {

// A thread is worth waking for this many bytes of a cheap operation.
constexpr int64_t kBytesPerThread = int64_t{160} << 10;

// An extreme parameter could magnify a subnormal, or be one.
bool should_flush(const Job& job) {
  return job.op->flushes && std::all_of(job.reals.begin(), job.reals.end(), [](double real) {
           return real == 0 || (std::abs(real) > 1e-20 && std::abs(real) < 1e20);
         });
}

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

void run_tiles(const Job& job, const TileRunner& run_tile, const Team& team) {
  Tiling tiling(job, team.size(), run_tile.engine());
  const auto run_with = [&](const Job& parted, int64_t part_bytes) {
    team.share(tiling.independent * tiling.parts, [&](Team::Member& member) {
      const FloatMode mode(should_flush(job));
      Worker worker(job, parted, part_bytes, tiling, run_tile);
      while (const std::optional<Team::Tasks> tasks = member.take())
        worker.run(tasks->first, tasks->last);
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

int64_t useful_threads(const Job& job) {
  const int64_t cost = job.op->is_cheap || job.pass == Pass::kFromOutput ? 1 : 4;
  return job.count() / (kBytesPerThread / size_of(job.compute) / cost);
}

void run_loop(const Job& job, const TileEngine* engine) {
  const TileRunner run_tile(job, engine);
  const int64_t useful = useful_threads(job);
  if (useful > 1 || !run_as_one_tile(job, run_tile)) run_tiles(job, run_tile, Team(useful));
}

}  // namespace dnnact::cpu
