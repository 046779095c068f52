#include "runtime/pool.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <list>
#include <new>
#include <unordered_map>

#include "base/errors.h"
#include "base/rounding.h"
#include "runtime/locks.h"

namespace dnnact::pool {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;

struct Idle {
  char* data;
  size_t capacity;
};
using IdleList = std::list<Idle>;

struct State {
  IdleList by_age;  // newest first, as in each size class
  std::unordered_map<size_t, std::list<IdleList::iterator>> by_capacity;
  Counters counters;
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
  struct sysinfo info{};
  return sysinfo(&info) != 0 || bytes / info.mem_unit <= info.totalram + info.totalswap;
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
  madvise(start, length, MADV_HUGEPAGE);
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

// Frees the oldest buffers, outside the lock, until at most `bytes` are idle.
void shrink_to(size_t bytes, std::unique_lock<std::mutex> lock) {
  State& pool = state();
  IdleList dropped;
  while (pool.counters.idle_bytes > bytes) {
    const auto oldest = std::prev(pool.by_age.end());
    pool.by_capacity[oldest->capacity].pop_back();
    pool.counters.idle_bytes -= oldest->capacity;
    dropped.splice(dropped.end(), pool.by_age, oldest);
  }
  lock.unlock();
  for (const Idle buffer : dropped) deallocate(buffer);
}

char* reuse(size_t capacity) {
  const std::lock_guard lock(locks().pool);
  State& pool = state();
  const auto found = pool.by_capacity.find(capacity);
  if (found == pool.by_capacity.end() || found->second.empty()) return nullptr;
  char* data = found->second.front()->data;
  pool.by_age.erase(found->second.front());
  found->second.pop_front();
  pool.counters.idle_bytes -= capacity;
  ++pool.counters.hits;
  return data;
}

bool keep(Idle buffer) {
  std::unique_lock lock(locks().pool);
  State& pool = state();
  if (buffer.capacity > pool.counters.limit) return false;
  try {
    IdleList node{buffer};
    pool.by_capacity[buffer.capacity].push_front(node.begin());
    pool.by_age.splice(pool.by_age.begin(), node);
  } catch (const std::bad_alloc&) {
    return false;
  }
  pool.counters.idle_bytes += buffer.capacity;
  shrink_to(pool.counters.limit, std::move(lock));
  return true;
}

}  // namespace

Buffer::Buffer(size_t bytes, Life life)
    : capacity_(life == kLasting && bytes >= kSmallestPooled
                    ? round_up<size_t>(bytes, getpagesize())
                    : size_class(bytes)),
      pooled_(life == kPooled && capacity_ >= kSmallestPooled) {
  data_ = pooled_ ? reuse(capacity_) : nullptr;
  if (data_ != nullptr) return;
  data_ = allocate(capacity_);
  if (data_ == nullptr && could_ever_fit(capacity_)) {
    shrink_to(0, std::unique_lock(locks().pool));
    data_ = allocate(capacity_);
  }
  if (data_ == nullptr) refuse(Fault::kMemory, "cannot allocate ", bytes, " bytes");
  if (pooled_) {
    const std::lock_guard lock(locks().pool);
    ++state().counters.misses;
  }
}

Buffer::~Buffer() {
  if (!pooled_ || !keep({data_, capacity_})) deallocate({data_, capacity_});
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
  std::unique_lock lock(locks().pool);
  state().counters.hits = state().counters.misses = 0;
  shrink_to(0, std::move(lock));
}

}  // namespace dnnact::pool
