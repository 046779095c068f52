#include "runtime/pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <memory>
#include <new>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/rounding.h"
#include "runtime/helpers.h"
#include "runtime/locks.h"
#include "runtime/meter.h"
#include "runtime/os/os.h"

namespace dnnact::pool {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
// Less is not worth a thread.
constexpr size_t kLeastSwept = size_t{16} << 20;
// The kernel hands out zeroed pages at about 5 GB/s.
constexpr double kSecondsPerFreshByte = 2e-10;

using Lock = std::unique_lock<std::mutex>;

struct Idle {
  char* data;
  size_t capacity;
  uint64_t sweeps = 0;  // how many there had been when it came
};
using IdleList = std::list<Idle>;

struct SizeClass {
  std::list<IdleList::iterator> idle;
  size_t crowded_out = 0;  // buffers that the limit left no room for
};

// A thread that lives only while the pool holds something.
struct Sweeper {
  pthread_t thread{};
  std::condition_variable wake;
  bool dismissed = false;
};

struct State {
  IdleList by_age;  // newest first, as in each size class
  std::unordered_map<size_t, SizeClass> by_capacity;
  Counters counters;
  size_t crowded_out_bytes = 0;
  Sweeper* sweeper = nullptr;
  uint64_t sweeps = 0;
  std::chrono::duration<double> sweep_period{10};
};

State& state() {
  static State& instance = *new State;
  return instance;
}

// Eight sizes per doubling, so that ragged lengths share buffers and waste at most an eighth.
size_t size_class(size_t bytes) {
  if (bytes < kSmallestPooled) return round_up(bytes + 1, kAlignment);
  return round_up(bytes, size_t{1} << (60 - __builtin_clzll(bytes)));
}

// With overcommit, mmap may grant more than could ever be touched, and touching it would kill us.
bool could_ever_fit(size_t bytes) {
  const size_t memory = os::memory_bytes();
  return bytes <= memory || bytes - memory <= os::swap_bytes();
}

// Arrays that all start on a huge page's boundary fight over the same cache sets, which can triple
// the time of a kernel with five streams. So each starts a different number of pages in.
size_t next_stagger() {
  static std::atomic<size_t> count{0};
  return (count++ % 15 + 1) * 3 * static_cast<size_t>(getpagesize());
}

char* allocate(size_t capacity) {
  if (capacity < kHugePage) return static_cast<char*>(std::aligned_alloc(kAlignment, capacity));
  if (!could_ever_fit(capacity)) return nullptr;
  const size_t stagger = next_stagger() % kHugePage;
  const size_t length = stagger + capacity;
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + length, kHugePage - lead);
  os::advise_huge_pages(start, length);
  return start + stagger;
}

void deallocate(Idle buffer) {
  if (buffer.capacity < kHugePage) {
    std::free(buffer.data);
  } else {
    const size_t stagger = reinterpret_cast<uintptr_t>(buffer.data) % kHugePage;
    munmap(buffer.data - stagger, stagger + buffer.capacity);
  }
}

// Frees the oldest buffers, outside the lock, for as long as `goes` says so.
template <class Test>
void free_oldest(Lock& lock, const Test& goes) {
  State& pool = state();
  IdleList dropped;
  while (!pool.by_age.empty() && goes(pool.by_age.back())) {
    const auto oldest = std::prev(pool.by_age.end());
    pool.by_capacity[oldest->capacity].idle.pop_back();
    pool.counters.idle_bytes -= oldest->capacity;
    dropped.splice(dropped.end(), pool.by_age, oldest);
  }
  lock.unlock();
  for (const Idle buffer : dropped) deallocate(buffer);
}

void shrink_to(size_t bytes, Lock lock) {
  free_oldest(lock, [bytes](const Idle&) { return state().counters.idle_bytes > bytes; });
}

void* sweep(void* argument) {
  auto* self = static_cast<Sweeper*>(argument);
  State& pool = state();
  Lock lock(locks().pool);
  // It waits even if the pool was just emptied for lack of memory: a thread's first free() makes
  // glibc reserve 64 MiB.
  while (!self->wake.wait_for(lock, pool.sweep_period, [self] { return self->dismissed; })) {
    size_t from_heap = 0;
    const uint64_t before = pool.sweeps++;
    free_oldest(lock, [&](const Idle& buffer) {
      if (buffer.sweeps < before && buffer.capacity < kHugePage) from_heap += buffer.capacity;
      return buffer.sweeps < before;
    });
    if (from_heap >= kLeastSwept) os::trim_heap();
    lock.lock();
    if (pool.by_age.empty()) break;
  }
  if (self->dismissed) return nullptr;
  pthread_detach(pthread_self());
  delete std::exchange(pool.sweeper, nullptr);
  return nullptr;
}

void start_sweeper() {
  std::unique_ptr<Sweeper> sweeper(new (std::nothrow) Sweeper);
  if (sweeper && helpers::start_thread(sweeper->thread, sweep, sweeper.get()))
    state().sweeper = sweeper.release();
}

char* reuse(size_t capacity) {
  const std::lock_guard lock(locks().pool);
  State& pool = state();
  const auto found = pool.by_capacity.find(capacity);
  if (found == pool.by_capacity.end()) return nullptr;
  SizeClass& size = found->second;
  if (size.idle.empty()) {
    if (size.crowded_out == 0) return nullptr;
    --size.crowded_out;
    pool.crowded_out_bytes -= capacity;
    meter::costs.refetching += kSecondsPerFreshByte * static_cast<double>(capacity);
    return nullptr;
  }
  char* data = size.idle.front()->data;
  pool.by_age.erase(size.idle.front());
  size.idle.pop_front();
  pool.counters.idle_bytes -= capacity;
  ++pool.counters.hits;
  return data;
}

bool keep(char* data, size_t capacity) {
  Lock lock(locks().pool);
  State& pool = state();
  Counters& counters = pool.counters;
  const auto crowd_out = [&pool](size_t bytes) {
    ++pool.by_capacity[bytes].crowded_out;
    pool.crowded_out_bytes += bytes;
  };
  counters.limit_needed =
      std::max(counters.limit_needed, counters.idle_bytes + pool.crowded_out_bytes + capacity);
  try {
    if (capacity > counters.limit) {
      crowd_out(capacity);
      return false;
    }
    IdleList node{{data, capacity, pool.sweeps}};
    pool.by_capacity[capacity].idle.push_front(node.begin());
    pool.by_age.splice(pool.by_age.begin(), node);
  } catch (const std::bad_alloc&) {
    return false;
  }
  counters.idle_bytes += capacity;
  if (pool.sweeper == nullptr && counters.idle_bytes >= kLeastSwept) start_sweeper();
  free_oldest(lock, [&](const Idle& buffer) {
    if (counters.idle_bytes <= counters.limit) return false;
    crowd_out(buffer.capacity);
    return true;
  });
  return true;
}

// The idle buffers go with it, since nothing else would free them.
void dismiss_sweeper() {
  Lock lock(locks().pool);
  const std::unique_ptr<Sweeper> sweeper(std::exchange(state().sweeper, nullptr));
  if (!sweeper) return;
  sweeper->dismissed = true;
  sweeper->wake.notify_one();
  shrink_to(0, std::move(lock));
  pthread_join(sweeper->thread, nullptr);
}

}  // namespace

Buffer::Buffer(size_t bytes, Life life)
    : capacity_(life == kLasting && bytes >= kSmallestPooled
                    ? round_up<size_t>(bytes, getpagesize())
                    : size_class(bytes)),
      life_(life),
      pooled_(life == kPooled && capacity_ >= kSmallestPooled) {
  data_ = pooled_ ? reuse(capacity_) : nullptr;
  if (data_ != nullptr) return;
  data_ = allocate(capacity_);
  if (data_ == nullptr && could_ever_fit(capacity_)) {
    shrink_to(0, std::unique_lock(locks().pool));
    data_ = allocate(capacity_);
  }
  if (data_ == nullptr) refuse(Fault::kMemory, "cannot allocate ", bytes, " bytes");
  if (!pooled_ && life == kPooled) return;
  const std::lock_guard lock(locks().pool);
  pooled_ ? ++state().counters.misses : state().counters.lasting_bytes += capacity_;
}

Buffer::~Buffer() {
  if (!pooled_ || !keep(data_, capacity_)) deallocate({data_, capacity_});
  if (life_ != kLasting) return;
  const std::lock_guard lock(locks().pool);
  state().counters.lasting_bytes -= capacity_;
}

Counters counters() {
  const std::lock_guard lock(locks().pool);
  return state().counters;
}

void set_limit(size_t bytes) {
  std::unique_lock lock(locks().pool);
  state().counters.limit = bytes;
  shrink_to(bytes, std::move(lock));
}

void clear() {
  Lock lock(locks().pool);
  State& pool = state();
  pool.counters.hits = pool.counters.misses = 0;
  pool.counters.limit_needed = pool.crowded_out_bytes = 0;
  ++pool.counters.clears;
  for (auto& [capacity, size] : pool.by_capacity) size.crowded_out = 0;
  shrink_to(0, std::move(lock));
}

void set_sweep_period(double seconds) {
  dismiss_sweeper();
  const std::lock_guard lock(locks().pool);
  state().sweep_period = std::chrono::duration<double>(seconds);
}

void before_fork() { dismiss_sweeper(); }

void in_forked_child() { state().sweeper = nullptr; }

}  // namespace dnnact::pool
