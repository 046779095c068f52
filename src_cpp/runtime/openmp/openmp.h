// The calling thread's OpenMP team, which belongs to PyTorch. After each of PyTorch's operations
// its threads spin for milliseconds, and helpers of our own would have to fight them for the cores.
// But a region ends in a barrier, which stalls for a time slice if one of them is not running. So
// the team is borrowed only while it is seen to run.
#pragma once

#include <vector>

#include "runtime/helpers.h"

namespace dnnact::openmp {

// Whether the build has OpenMP.
bool is_present();

// Until this is called, no team is looked for.
void expect_teams();

// The CPUs that the calling thread may use. Under OMP_PROC_BIND or GOMP_CPU_AFFINITY, OpenMP pins
// the main thread to its first place, and new threads inherit that. A thread that is pinned there
// gets the CPUs of all the places.
std::vector<int> cpus_before_pinning();

// The calling thread's setting, if threadpoolctl or PyTorch has lowered it; otherwise INT_MAX.
int lowered_thread_limit();
// Lowers that setting to `threads` if it is higher.
void keep_limit(int threads);
bool in_region();

// Runs work(i) for each i below `members` that the team has a thread for, or returns false.
bool try_run(int members, const helpers::Work& work);

// Around a fork: a child has none of its parent's team, and would wait for it for ever.
void before_fork();
void in_forked_child();

// Keeps oneDNN from opening a region. The setting is shared with PyTorch, so it goes back.
// A build without OpenMP has no oneDNN either.
class SingleThreaded {
 public:
  SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;

 private:
  int callers_;
};

}  // namespace dnnact::openmp
