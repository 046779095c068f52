#include "ops/elementwise/cpu/loop.h"

#include "ops/elementwise/cpu/executors.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

namespace dnnact::elementwise {
namespace {

// Choosing a schedule would cost more than such a job does.
void run_as_one_tile(const Job& job, const FlatKernel& kernel) {
  Tile tile = blank_tile(job);
  tile.count = job.axes[0].size;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const Operand& operand = job.operands[slot];
    if (!operand.present()) continue;
    tile.ports[slot] =
        dense_port(operand.data, operand.dtype, job.accumulate ? Store::kAdd : Store::kPlain);
  }
  const FloatMode mode(flushes(job));
  kernel(tile);
}

void run_on(const Team& team, const Job& job, const TileEngine* engine) {
  const FlatKernel kernel(job, engine);
  Schedule schedule = choose_schedule(job, team.size(), engine);
  if (schedule.kind == Schedule::Kind::kDirect) return run_direct(schedule, kernel, team);
  if (schedule.kind == Schedule::Kind::kBuffered) return run_buffered(schedule, kernel, team);
  const Reduction& reduction = schedule.reduction;
  if (reduction.splits == 1) return run_reduction(schedule, kernel, team);

  const pool::Buffer partials(reduction.split_bytes * reduction.splits);
  schedule.job.operands[reduction.outer].data = partials.data();
  run_reduction(schedule, kernel, team);
  run_on(Team(1),
         combine_job(schedule.job, job, reduction.outer, reduction.splits, reduction.split_bytes),
         nullptr);
}

}  // namespace

void run_loop(const Job& job, const TileEngine* engine) {
  const int64_t useful = useful_threads(*job.formula, job.pass, job.compute, job.count());
  if (useful <= 1 && is_one_run(job)) return run_as_one_tile(job, FlatKernel(job, engine));
  run_on(Team(useful), job, engine);
}

}  // namespace dnnact::elementwise
