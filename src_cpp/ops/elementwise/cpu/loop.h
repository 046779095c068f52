// Runs a job on the CPU: chooses its schedule, and hands that to an executor.
#pragma once

#include "ops/elementwise/cpu/flat.h"

namespace dnnact::elementwise {

void run_loop(const Job& job, const TileEngine* engine = nullptr);
void run_alone(const Job& job);

}  // namespace dnnact::elementwise
