// Hammers the cache and the pool with no GIL in the way, for the sanitizers.
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "core/cache.h"
#include "core/pool.h"

namespace {

using namespace dnnact;

constexpr int kThreads = 8;
constexpr int kCalls = 20000;
std::atomic<int> failures{0};

void call(Cache& cache, int64_t length, char mark) {
  Key key;
  key.op = &catalog().back();
  for (InputKey& input : key.inputs) input.shape.assign(1, length);
  Cache::PlanPtr plan = cache.peek(key, key.hash());
  const bool built = plan == nullptr;
  if (built) plan = std::make_shared<Plan>(key);
  const size_t bytes = length * 150'000;
  const pool::Buffer result(bytes);
  result.data()[0] = result.data()[bytes - 1] = mark;
  cache.record(plan, key.hash(), length % 2 == 0 ? Cache::Use::kForward : Cache::Use::kBackward,
               built);
  if (plan->count != length || result.data()[0] != mark || result.data()[bytes - 1] != mark)
    ++failures;
}

void work(Cache& counted, Cache& cleared, int seed) {
  std::mt19937 random(seed);
  for (int i = 0; i < kCalls; ++i) {
    for (Cache* cache : {&counted, &cleared})
      call(*cache, 1 + random() % 16, static_cast<char>(seed));
    const unsigned choice = random() % 400;
    if (choice == 0) cleared.clear();
    if (choice == 1) counted.resize(random() % 8);
    if (choice == 2) pool::clear();
    if (choice == 3) pool::set_limit(random() % (32 << 20));
    if (choice == 4 && counted.entries().size() > 8) ++failures;
    const pool::Counters now = pool::counters();
    if (now.idle_bytes > now.limit) ++failures;
  }
}

}  // namespace

int main() {
  Cache counted(1);
  Cache cleared(4);
  std::vector<std::thread> threads;
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back(work, std::ref(counted), std::ref(cleared), seed);
  }
  for (std::thread& thread : threads) thread.join();
  const Cache::Counters counters = counted.counters();
  if (counters.hits + counters.misses != kThreads * kCalls) ++failures;
  std::printf("cache and pool: %d threads, %d inconsistencies\n", kThreads, failures.load());
  return failures == 0 ? 0 : 1;
}
