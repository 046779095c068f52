// Takes OpenMP's place in a build without it. Then only dnnact's own helpers run.
#include <climits>

#include "runtime/openmp/openmp.h"
#include "runtime/os/os.h"

namespace dnnact::openmp {

bool is_present() { return false; }

void expect_teams() {}

std::vector<int> cpus_before_pinning() { return os::own_cpus(); }

int lowered_thread_limit() { return INT_MAX; }

void keep_limit(int /*threads*/) {}

bool in_region() { return false; }

bool try_run(int /*members*/, const helpers::Work& /*work*/) { return false; }

void before_fork() {}

void in_forked_child() {}

}  // namespace dnnact::openmp
