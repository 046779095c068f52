#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

namespace dnnact::cpu {
namespace {

std::atomic<int> limit{1};
std::atomic<int> callers{0};

int untouched_openmp_threads() noexcept {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return asked > 0 && asked < INT32_MAX ? static_cast<int>(asked) : omp_get_num_procs();
}

const int openmp_default = untouched_openmp_threads();

// A child has none of its parent's workers and would wait for them for ever.
[[maybe_unused]] const int registered =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, [] { callers = 0; });

}  // namespace

void set_thread_limit(int threads) { limit = threads; }

int usable_threads() {
  const int openmp = omp_get_max_threads();
  return openmp < openmp_default ? std::min(openmp, limit.load()) : limit.load();
}

Team::Team(int64_t useful) : counted_(useful > 1) {
  if (!counted_ || callers.fetch_add(1) > 0 || omp_in_parallel() != 0) return;
  // The region always has the full size, since libgomp respawns workers when sizes alternate.
  region_size_ = usable_threads();
  workers_ = static_cast<int>(std::min<int64_t>(useful, region_size_));
}

Team::~Team() {
  if (counted_) callers.fetch_sub(1);
}

void Team::share(int64_t tasks, const std::function<void(int64_t, int64_t)>& work) const {
  if (workers_ == 1 || tasks == 1) return work(0, tasks);
  std::exception_ptr failure;
  std::atomic_flag failed = ATOMIC_FLAG_INIT;
#pragma omp parallel num_threads(region_size_)
  {
    const int64_t members = std::min<int64_t>({workers_, omp_get_num_threads(), tasks});
    const int64_t me = omp_get_thread_num();
    const auto start = [&](int64_t member) {
      return tasks / members * member + std::min(member, tasks % members);
    };
    try {
      if (me < members) work(start(me), start(me + 1));
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

SingleThreaded::SingleThreaded() : callers_(omp_get_max_threads()) { omp_set_num_threads(1); }

SingleThreaded::~SingleThreaded() { omp_set_num_threads(callers_); }

}  // namespace dnnact::cpu
