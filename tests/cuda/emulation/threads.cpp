// Runs a grid on the host. A block's threads are fibers that take turns, each running until it
// waits at a barrier or a shuffle. They go in reverse order, so a missing barrier shows.
#include <ucontext.h>

#include <vector>

#include "device.h"
#include "ops/elementwise/cuda/arguments.h"

namespace {

using dnnact::elementwise::gpu::Arguments;
using Kernel = void (*)(Arguments);
constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr int kStackBytes = 64 << 10;

struct Barrier {
  int arrived = 0;
  long round = 0;
};

Kernel kernel;
const Arguments* arguments;
int threads;
bool on_fibers;
bool misused;
long progress;
ucontext_t scheduler;
ucontext_t fibers[kMostThreads];
bool finished[kMostThreads];
Barrier block_barrier;
Barrier warp_barriers[kMostThreads / kWarp];
double lanes[kMostThreads];

void wait_at(Barrier& barrier, int members) {
  misused |= !on_fibers;
  if (!on_fibers) return;
  ++progress;
  const long round = barrier.round;
  if (++barrier.arrived == members) barrier = {0, round + 1};
  while (barrier.round == round) swapcontext(&fibers[threadIdx.x], &scheduler);
}

void run_thread() {
  kernel(*arguments);
  finished[threadIdx.x] = true;
  ++progress;
}

bool run_block() {
  static std::vector<char> stacks(kMostThreads * kStackBytes);
  block_barrier = {};
  for (Barrier& barrier : warp_barriers) barrier = {};
  for (int i = 0; i < threads; ++i) {
    getcontext(&fibers[i]);
    fibers[i].uc_stack = {&stacks[i * kStackBytes], 0, kStackBytes};
    fibers[i].uc_link = &scheduler;
    makecontext(&fibers[i], run_thread, 0);
    finished[i] = false;
  }
  for (;;) {
    const long before = progress;
    bool waiting = false;
    for (int i = threads - 1; i >= 0; --i) {
      threadIdx.x = i;
      if (!finished[i]) swapcontext(&scheduler, &fibers[i]);
      waiting |= !finished[i];
    }
    if (!waiting || progress == before) return !waiting;
  }
}

}  // namespace

Index threadIdx, blockIdx;
extern "C" const int argument_bytes = sizeof(Arguments);

void __syncthreads() { wait_at(block_barrier, threads); }

double emulated_shuffle(unsigned mask, double value, int lane_mask) {
  misused |= mask != 0xffffffffU || lane_mask >= kWarp;
  Barrier& warp = warp_barriers[threadIdx.x / kWarp];
  lanes[threadIdx.x] = value;
  wait_at(warp, kWarp);
  const double other = lanes[threadIdx.x ^ lane_mask];
  wait_at(warp, kWarp);
  return other;
}

// Returns false after a deadlock or a misused barrier. A kernel that never waits can skip fibers.
extern "C" bool run_grid(Kernel function, const Arguments* packed, unsigned grid_x, unsigned grid_y,
                         int block_threads, bool waits) {
  kernel = function;
  arguments = packed;
  threads = block_threads;
  on_fibers = waits;
  misused = false;
  for (blockIdx.y = 0; blockIdx.y < grid_y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < grid_x; ++blockIdx.x) {
      if (waits && !run_block()) return false;
      for (int i = 0; i < threads && !waits; ++i) {
        threadIdx.x = i;
        kernel(*arguments);
      }
    }
  }
  return !misused;
}
