// One executor for each kind of schedule. Each runs its tiles as the tasks of a team.
#pragma once

#include "ops/elementwise/cpu/schedule.h"
#include "runtime/team.h"

namespace dnnact::elementwise {

void run_direct(const Schedule& schedule, const FlatKernel& kernel, const Team& team);
void run_buffered(const Schedule& schedule, const FlatKernel& kernel, const Team& team);
// A split output must have been given the memory for its partial sums.
void run_reduction(const Schedule& schedule, const FlatKernel& kernel, const Team& team);

}  // namespace dnnact::elementwise
