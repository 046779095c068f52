#include "runtime/openmp/openmp.h"

#include <dlfcn.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/os/os.h"

namespace dnnact::openmp {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Meeting a team takes a region, which may stall. So it waits until other threads of the process
// have been busy for this long since the last check.
constexpr auto kStrangersBusy = 1ms;
constexpr auto kBetweenChecks = 5ms;
// A look takes two system calls, so its answer holds for a while: far less than a team spins.
constexpr auto kLookHolds = 200us;
// A barrier that takes this long has waited for the scheduler.
constexpr auto kStall = 1ms;
// Longer than a team spins, so that it falls asleep unless PyTorch is using it.
constexpr auto kRestAfterStall = 20ms;

std::atomic<bool> expected{false};

int untouched_setting() noexcept {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return asked > 0 && asked < INT_MAX ? static_cast<int>(asked) : omp_get_num_procs();
}
const int default_threads = untouched_setting();

// OpenMP 5.0's, which the libgomp inside older PyTorch wheels lacks.
using Pause = int (*)(int kind);
const auto pause_team = reinterpret_cast<Pause>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
constexpr int kSoftPause = 1;

// OpenMP ends the process when it cannot start a thread, so try that first.
bool could_start(int count) {
  std::mutex gate;
  std::vector<pthread_t> threads(count);
  const auto wait = [](void* closed) -> void* {
    const std::lock_guard passed(*static_cast<std::mutex*>(closed));
    return nullptr;
  };
  int started = 0;
  {
    const std::lock_guard closed(gate);
    while (started < count && helpers::start_thread(threads[started], wait, &gate)) ++started;
  }
  for (int i = 0; i < started; ++i) pthread_join(threads[i], nullptr);
  return started == count;
}

class Watch {
 public:
  bool sees_team_running() {
    const Clock::time_point now = Clock::now();
    if (size_ != omp_get_max_threads()) size_ = 0;
    if (now < next_look_) return running_ && size_ != 0;
    next_look_ = now + kBetweenChecks;
    if (size_ == 0 && !(strangers_were_busy() && meet())) return false;
    next_look_ = now + kLookHolds;
    const auto before = helpers::read_clock(clock_);
    if (before == 0ns) size_ = 0;
    return running_ = helpers::read_clock(clock_) > before;
  }

  void rest_until(Clock::time_point end) {
    next_look_ = end;
    running_ = false;
  }
  void forget_team() { size_ = 0; }

 private:
  bool strangers_were_busy() {
    const auto own = helpers::read_clock(CLOCK_THREAD_CPUTIME_ID) + helpers::cpu_time();
    const auto strangers = helpers::read_clock(CLOCK_PROCESS_CPUTIME_ID) - own;
    return strangers - kStrangersBusy > std::exchange(strangers_, strangers);
  }

  // Learns the CPU clock of the team's second thread.
  bool meet() {
    const int size = omp_get_max_threads();
    if (size < 2 || !could_start(size - 1)) return false;
    std::optional<clockid_t> clock;
#pragma omp parallel
    if (omp_get_thread_num() == 1) clock = os::cpu_clock_of(pthread_self());
    if (!clock) return false;
    clock_ = *clock;
    size_ = size;
    return true;
  }

  int size_ = 0;  // of the team that was met
  clockid_t clock_{};
  std::chrono::nanoseconds strangers_ = std::chrono::nanoseconds::max();
  Clock::time_point next_look_{};
  bool running_ = false;
};

thread_local Watch watch;  // NOLINT(bugprone-throwing-static-initialization): all constants

// In order, and each once.
std::vector<int> cpus_of_places(int count) {
  std::vector<int> cpus;
  for (int place = 0; place < count; ++place) {
    const size_t known = cpus.size();
    cpus.resize(known + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data() + known);
  }
  std::sort(cpus.begin(), cpus.end());
  cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
  return cpus;
}

}  // namespace

bool is_present() { return true; }

// A team can be watched only through the clock of one of its threads.
void expect_teams() {
  static const bool can_watch = os::cpu_clock_of(pthread_self()).has_value();
  expected.store(can_watch, std::memory_order_relaxed);
}

std::vector<int> cpus_before_pinning() {
  const int places = omp_get_num_places();
  std::vector<int> own = os::own_cpus();
  // Any other mask is the program's own choice.
  if (places == 0 || own != cpus_of_places(1)) return own;
  return cpus_of_places(places);
}

int lowered_thread_limit() {
  const int setting = omp_get_max_threads();
  return setting < default_threads ? setting : INT_MAX;
}

void keep_limit(int threads) {
  if (omp_get_max_threads() > threads) omp_set_num_threads(threads);
}

bool in_region() { return omp_in_parallel() != 0; }

bool try_run(int members, const helpers::Work& work) {
  if (!expected.load(std::memory_order_relaxed) || !watch.sees_team_running()) return false;
  Clock::time_point finished;
  // Always at its full size, since libgomp ends and starts threads when sizes alternate.
#pragma omp parallel
  {
    const int index = omp_get_thread_num();
    if (index < members) work(index);
    if (index == 0) finished = Clock::now();
  }
  if (const auto now = Clock::now(); now - finished > kStall)
    watch.rest_until(now + kRestAfterStall);
  return true;
}

void before_fork() {
  if (pause_team != nullptr && pause_team(kSoftPause) == 0) watch.forget_team();
}

// Without a pause, OpenMP still counts on the threads that the fork has left behind.
void in_forked_child() {
  if (pause_team == nullptr) watch.rest_until(Clock::time_point::max());
}

SingleThreaded::SingleThreaded() : callers_(omp_get_max_threads()) { omp_set_num_threads(1); }

SingleThreaded::~SingleThreaded() { omp_set_num_threads(callers_); }

}  // namespace dnnact::openmp
