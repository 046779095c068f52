#include "runtime/team.h"

#include <pthread.h>

#include <algorithm>
#include <exception>
#include <vector>

#include "runtime/helpers.h"
#include "runtime/meter.h"
#include "runtime/openmp/openmp.h"

namespace dnnact {
namespace {

// Among busy callers a moment alone means little, and a team would go on polling on their cores.
// So after callers have met, this many calls that are worth at most so many threads stay alone.
constexpr int kBackoffCalls = 64;
constexpr int64_t kShortCall = 64;
// Looking at a share costs a cache miss, so only the caller looks at them all.
constexpr int kSharesVisited = 4;
// A wait that is longer than this, and than the caller's own work, was for the scheduler.
constexpr double kStallSeconds = 1e-3;

std::atomic<int> limit{1};
std::atomic<int> highest_limit{1};
thread_local const Team::Log* current_log = nullptr;
// The call that finds no other has the helpers to itself.
std::atomic<int> callers{0};
std::atomic<int> backoff{0};

// Python warns of a fork in a process with several threads, so idle ones end first.
void before_fork() {
  if (callers.fetch_add(1) == 0) helpers::stop();
  openmp::before_fork();
}

void in_forked_child() {
  helpers::forget();
  openmp::in_forked_child();
  callers = backoff = 0;
}

[[maybe_unused]] const int registered =
    pthread_atfork(before_fork, [] { callers.fetch_sub(1); }, in_forked_child);

}  // namespace

void set_thread_limit(int threads) {
  limit = threads;
  highest_limit = std::max(highest_limit.load(), threads);
}

int highest_thread_limit() { return highest_limit; }

int usable_threads() { return std::min(openmp::lowered_thread_limit(), limit.load()); }

Team::Log::Log() : outer_(std::exchange(current_log, this)) {}

Team::Log::~Log() { current_log = outer_; }

Team::Team(int64_t useful) : counted_(useful > 1) {
  if (!counted_) return;
  if (callers.fetch_add(1) > 0) {
    backoff.store(kBackoffCalls, std::memory_order_relaxed);
  } else if (useful <= kShortCall && backoff.load(std::memory_order_relaxed) > 0) {
    backoff.fetch_sub(1, std::memory_order_relaxed);
  } else if (!openmp::in_region()) {
    size_ = static_cast<int>(std::min<int64_t>(useful, usable_threads()));
  }
}

Team::~Team() {
  if (counted_) callers.fetch_sub(1);
}

std::optional<Team::Tasks> Team::Member::take() {
  for (; visited_ < (index_ == 0 ? count_ : std::min(count_, kSharesVisited)); ++visited_) {
    Share& share = shares_[(index_ + visited_) % count_];
    // Half of what is left: few claims, each of which stalls the core, and still a fine end.
    const int64_t left = share.end - share.next.load(std::memory_order_relaxed);
    if (left <= 0) continue;
    const int64_t claim = count_ == 1 ? left : (left + 1) / 2;
    const int64_t first = share.next.fetch_add(claim, std::memory_order_relaxed);
    if (first >= share.end) continue;
    has_taken_ = true;
    return Tasks{first, std::min(first + claim, share.end)};
  }
  return std::nullopt;
}

void Team::share(int64_t tasks, const std::function<void(Member&)>& work) const {
  const auto members = static_cast<int>(std::min<int64_t>(size_, tasks));
  if (counted_ && current_log != nullptr) current_log->splits.emplace_back(members, tasks);
  if (members <= 1) {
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
  const bool is_metered = meter::is_on;
  const auto start = is_metered ? meter::Clock::now() : meter::Clock::time_point{};
  double own_seconds = 0;
  const auto take_part = [&](int index) {
    Member member(shares.data(), members, index);
    try {
      work(member);
    } catch (...) {
      // A helper that could not get its buffers only makes the team smaller.
      if ((index == 0 || member.has_taken()) && !failed.test_and_set())
        failure = std::current_exception();
    }
    if (index == 0 && is_metered) own_seconds = meter::seconds_since(start);
  };
  const helpers::Work shared = std::cref(take_part);
  if (!openmp::try_run(members, shared)) helpers::run(members, shared);
  const double waited = is_metered ? meter::seconds_since(start) - own_seconds : 0;
  if (waited > std::max(kStallSeconds, own_seconds)) meter::costs.stalled += waited;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace dnnact
