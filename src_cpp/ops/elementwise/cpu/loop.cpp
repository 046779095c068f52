#include "ops/elementwise/cpu/loop.h"

#include "ops/elementwise/cpu/executors.h"
#include "runtime/pool.h"

namespace dnnact::elementwise {
namespace {

void run_on(const Team& team, const Job& job, const TileEngine* engine) {
  const FlatKernel kernel(*job.formula, job.pass, job.compute, engine);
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
  run_on(Team(useful_threads(*job.formula, job.pass, job.compute, job.count())), job, engine);
}

void run_alone(const Job& job) { run_on(Team(1), job, nullptr); }

}  // namespace dnnact::elementwise
