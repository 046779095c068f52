// The one loop that owns threads, strides and sums on the CPU.
#pragma once

#include "core/job.h"
#include "cpu/kernels.h"

namespace dnnact::cpu {

// Something that computes tiles in place of the vector kernel.
struct TileEngine {
  virtual ~TileEngine() = default;
  virtual void run(const Tile& tile) const = 0;
};

void run_loop(const Job& job, const TileEngine* engine = nullptr);

}  // namespace dnnact::cpu
