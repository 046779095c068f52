#include "runtime/helpers.h"

#include <sched.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <vector>

#include "runtime/openmp/openmp.h"
#include "runtime/os/address_space.h"
#include "runtime/os/os.h"

namespace dnnact::helpers {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A helper polls this long for the next call, since a woken one comes about 80 microseconds late.
constexpr auto kHelperPolls = 4ms;
constexpr auto kBetweenMoves = 1ms;
// A helper that takes longer to finish has probably lost its core, so the caller offers its own.
constexpr auto kCallerPolls = 300us;
// Most waits are shorter than this, and a system call would only lengthen them.
constexpr auto kBeforeYielding = 20us;
// The C library aborts if a new thread cannot allocate its thread-local variables.
constexpr size_t kSpareBytes = size_t{16} << 20;

// NOLINTNEXTLINE(performance-enum-size): a Waitable holds an int
enum State : int { kIdle, kAsleep, kInvited, kWorking, kAwaited, kDismissed };

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

class alignas(64) Helper {
 public:
  explicit Helper(int index) : index_(index) {}

  bool start() {
    // Allocating may throw, which must not happen once the thread runs.
    const std::vector<int> cpus = openmp::cpus_before_pinning();
    const bool is_pinned = cpus != os::own_cpus();
    const auto body = [](void* self) -> void* {
      static_cast<Helper*>(self)->serve();
      return nullptr;
    };
    if (!start_thread(thread_, body, this)) return false;
    os::set_name(thread_, "dnnact");
    if (is_pinned) os::set_cpus(thread_, cpus);
    return true;
  }

  void invite(const Work& work) {
    work_ = &work;
    tell(kInvited);
  }

  // Takes the invitation back or, if it was accepted, waits for the end of the work.
  void release() {
    if (change(kInvited, kIdle)) return move_off_this_core();
    if (leaves(kWorking, kCallerPolls)) return;
    if (change(kWorking, kAwaited)) os::sleep_while(state_, kAwaited);
  }

  std::chrono::nanoseconds cpu_time() const {
    const std::optional<clockid_t> clock = os::cpu_clock_of(thread_);
    return clock ? read_clock(*clock) : 0ns;
  }

  void stop() {
    tell(kDismissed);
    pthread_join(thread_, nullptr);
  }

 private:
  void serve() {
    while (state_.value != kDismissed) {
      if (change(kInvited, kWorking)) {
        (*work_)(index_);
        if (state_.value.exchange(kIdle) == kAwaited) os::wake(state_);
      } else if (!leaves(kIdle, kHelperPolls) && change(kIdle, kAsleep)) {
        os::sleep_while(state_, kAsleep);
      }
    }
  }

  // A helper that never came may be queued behind its caller, where the scheduler would leave it
  // for several ticks although another core is idle.
  void move_off_this_core() {
    const Clock::time_point now = Clock::now();
    if (now < next_move_) return;
    next_move_ = now + kBetweenMoves;
    os::move_off_this_cpu(thread_);
  }

  // Polls, and keeps offering the core to any thread that has real work.
  bool leaves(State state, Clock::duration patience) const {
    if (state_.value.load(std::memory_order_acquire) != state) return true;
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < patience; waited = Clock::now() - start) {
      if (waited > kBeforeYielding) sched_yield();
      for (int i = 0; i < 64; ++i, relax()) {
        if (state_.value.load(std::memory_order_acquire) != state) return true;
      }
    }
    return false;
  }

  bool change(int from, State to) { return state_.value.compare_exchange_strong(from, to); }
  void tell(State state) {
    if (state_.value.exchange(state) == kAsleep) os::wake(state_);
  }

  os::Waitable state_{kIdle};
  const Work* work_ = nullptr;
  const int index_;
  pthread_t thread_{};
  Clock::time_point next_move_;
};

using Helpers = std::vector<std::unique_ptr<Helper>>;
Helpers* started = nullptr;

// Returns how many there are.
int start_up_to(int wanted) {
  if (started == nullptr) started = new Helpers;
  started->reserve(wanted);
  for (auto count = static_cast<int>(started->size()); count < wanted; ++count) {
    auto helper = std::make_unique<Helper>(count + 1);
    if (!helper->start()) return count;
    started->push_back(std::move(helper));
  }
  return wanted;
}

}  // namespace

void run(int members, const Work& work) {
  const int count = start_up_to(members - 1);
  for (int i = 0; i < count; ++i) (*started)[i]->invite(work);
  work(0);
  for (int i = 0; i < count; ++i) (*started)[i]->release();
}

std::chrono::nanoseconds cpu_time() {
  auto total = 0ns;
  if (started == nullptr) return total;
  for (const std::unique_ptr<Helper>& helper : *started) total += helper->cpu_time();
  return total;
}

void stop() {
  if (started == nullptr) return;
  for (const std::unique_ptr<Helper>& helper : *started) helper->stop();
  started->clear();
}

void forget() { started = nullptr; }

bool start_thread(pthread_t& thread, void* (*body)(void*), void* argument) {
  pthread_attr_t defaults;
  size_t stack_bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &stack_bytes);
  pthread_attr_destroy(&defaults);
  if (!has_room_for(stack_bytes + kSpareBytes)) return false;
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  const int failure = pthread_create(&thread, nullptr, body, argument);
  pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  return failure == 0;
}

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace dnnact::helpers
