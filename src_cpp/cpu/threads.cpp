#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <vector>

namespace dnnact::cpu {
namespace {

// Among busy callers a moment alone means little, and a team would go on spinning on their cores.
// So after callers have met, this many calls that are worth at most so many threads stay alone.
constexpr int kWaryCalls = 64;
constexpr int64_t kShortCall = 64;
// Looking at a share costs a cache miss, so a member helps only a few others.
constexpr int kSharesVisited = 4;

std::atomic<int> limit{1};
std::atomic<int> callers{0};
std::atomic<int> wary_calls{0};

int untouched_openmp_threads() noexcept {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return asked > 0 && asked < INT32_MAX ? static_cast<int>(asked) : omp_get_num_procs();
}

const int openmp_default = untouched_openmp_threads();

// A child has none of its parent's workers and would wait for them for ever.
[[maybe_unused]] const int registered = pthread_atfork(
    [] { omp_pause_resource_all(omp_pause_soft); }, nullptr, [] { callers = wary_calls = 0; });

}  // namespace

void set_thread_limit(int threads) { limit = threads; }

int usable_threads() {
  const int openmp = omp_get_max_threads();
  return openmp < openmp_default ? std::min(openmp, limit.load()) : limit.load();
}

Team::Team(int64_t useful) : counted_(useful > 1) {
  if (!counted_) return;
  if (callers.fetch_add(1) > 0) {
    wary_calls.store(kWaryCalls, std::memory_order_relaxed);
    return;
  }
  if (useful <= kShortCall && wary_calls.load(std::memory_order_relaxed) > 0) {
    wary_calls.fetch_sub(1, std::memory_order_relaxed);
    return;
  }
  if (omp_in_parallel() != 0) return;
  // The region always has the full size, since libgomp respawns workers when sizes alternate.
  region_size_ = usable_threads();
  workers_ = static_cast<int>(std::min<int64_t>(useful, region_size_));
}

Team::~Team() {
  if (counted_) callers.fetch_sub(1);
}

std::optional<Team::Tasks> Team::Member::take() {
  for (; visited_ < std::min(count_, kSharesVisited); ++visited_) {
    Share& share = shares_[(index_ + visited_) % count_];
    // Half of what is left: few claims, each of which stalls the core, and still a fine end.
    const int64_t left = share.end - share.next.load(std::memory_order_relaxed);
    if (left <= 0) continue;
    const int64_t claim = count_ == 1 ? left : (left + 1) / 2;
    const int64_t first = share.next.fetch_add(claim, std::memory_order_relaxed);
    if (first < share.end) return Tasks{first, std::min(first + claim, share.end)};
  }
  return std::nullopt;
}

void Team::share(int64_t tasks, const std::function<void(Member&)>& work) const {
  const auto members = static_cast<int>(std::min<int64_t>(workers_, tasks));
  if (members == 1) {
    Share all{{0}, tasks};
    Member alone(&all, 1, 0);
    return work(alone);
  }
  std::vector<Share> shares(members);
  for (int i = 0; i < members; ++i) {
    const int64_t first = i == 0 ? 0 : shares[i - 1].end;
    shares[i].next.store(first, std::memory_order_relaxed);
    shares[i].end = first + tasks / members + (i < tasks % members ? 1 : 0);
  }

  std::exception_ptr failure;
  std::atomic_flag failed = ATOMIC_FLAG_INIT;
#pragma omp parallel num_threads(region_size_)
  {
    try {
      // OpenMP may grant fewer threads than were asked for.
      for (int index = omp_get_thread_num(); index < members; index += omp_get_num_threads()) {
        Member member(shares.data(), members, index);
        work(member);
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

SingleThreaded::SingleThreaded() : callers_(omp_get_max_threads()) { omp_set_num_threads(1); }

SingleThreaded::~SingleThreaded() { omp_set_num_threads(callers_); }

}  // namespace dnnact::cpu
