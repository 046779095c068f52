// The one loop that owns threads, strides and sums on the CPU.
#pragma once

#include "core/job.h"
#include "cpu/tiles.h"

namespace dnnact::cpu {

// How many threads the job could keep busy for long enough to be worth waking.
int64_t useful_threads(const Job& job);

void run_loop(const Job& job, const TileEngine* engine = nullptr);

}  // namespace dnnact::cpu
