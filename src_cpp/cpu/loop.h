// The one loop that owns threads, strides and sums on the CPU.
#pragma once

#include "core/job.h"
#include "cpu/tiles.h"

namespace dnnact::cpu {

void run_loop(const Job& job, const TileEngine* engine = nullptr);

}  // namespace dnnact::cpu
