// The CPUs that dnnact's threads may use.
#pragma once

#include <sched.h>

#include <optional>

namespace dnnact {

// Under OMP_PROC_BIND or GOMP_CPU_AFFINITY, OpenMP pins the main thread to its first place, and new
// threads inherit that. Gives the CPUs of all the places if the calling thread is pinned there.
std::optional<cpu_set_t> cpus_before_pinning();

}  // namespace dnnact
