// Hammers the cache, the pool and the team with no GIL in the way, for the sanitizers.
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "cache/cache.h"
#include "cache/shared_code.h"
#include "runtime/pool.h"
#include "runtime/team.h"

namespace {

using namespace dnnact;

constexpr int kThreads = 8;
constexpr int kCalls = 20000;
std::atomic<int> failures{0};

// A family of its own, with three inputs and code that plans share.
struct Table : Code {
  explicit Table(int64_t parity) { bytes = 5000 + parity; }
};

struct ToyPlan : Plan {
  explicit ToyPlan(const Key& source) : Plan(source, source.unpack()) {
    code.push_back(find_or_make<Table>(length() % 2));
  }
  int64_t length() const { return request.inputs[2].shape[0] + request.parameters[0][1]; }
  bool is_long(Pass) const override { return false; }
  bool may_overwrite(Pass, int, int) const override { return false; }
  void run(const Arguments&) const override {}
  std::string implementation() const override { return "toy"; }
  Extent extent(int, int axis) const override { return Extent::of(2, axis); }
};

const Operation kToy{
    "toy",
    {{"a", true}, {"b", true}, {"c", true}},
    {{"pads", ParameterKind::kShape}},
    nullptr,
    false,
    [](const Key& key, const Features&) { return std::make_unique<ToyPlan>(key); }};

void call(Cache& cache, int64_t length, char mark) {
  Key key(kToy);
  key.add_parameter({7, 1});
  for (int i = 0; i < 3; ++i)
    key.add_input({dense_layout(DType::kFloat32, {length - 1}, {})}, Packing::kNone);
  Cache::Sighting sighting;
  Cache::PlanPtr plan = cache.peek(key, key.hash(), sighting);
  const bool built = plan == nullptr;
  if (built) plan = kToy.plan(key, {});
  const size_t bytes = length * 150'000;
  const pool::Buffer result(bytes);
  result.data()[0] = result.data()[bytes - 1] = mark;
  cache.record(plan, key.hash(), length % 2 == 0 ? Cache::Use::kForward : Cache::Use::kBackward,
               built, sighting);
  if (sighting.sample_weight > 0) cache.charge(*plan, key.hash(), {1e-6}, sighting.sample_weight);
  if (static_cast<const ToyPlan&>(*plan).length() != length || result.data()[0] != mark ||
      result.data()[bytes - 1] != mark)
    ++failures;
}

void share_tasks(int64_t count) {
  std::vector<int> done(count);
  Team(count).share(count, [&](Team::Member& member) {
    while (const auto tasks = member.take()) {
      for (int64_t task = tasks->first; task < tasks->last; ++task) ++done[task];
    }
  });
  if (done != std::vector<int>(count, 1)) ++failures;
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
    if (choice == 5) Cache::set_byte_limit(random() % 40000);
    if (choice == 6 && counted.costliest(3).size() > 3) ++failures;
    if (choice == 7) pool::set_sweep_period(1e-4);
    if (choice < 20) share_tasks(1 + random() % 200);
    const pool::Counters now = pool::counters();
    if (now.idle_bytes > now.limit) ++failures;
  }
}

}  // namespace

int main() {
  set_thread_limit(7);
  for (int count = 1; count < 3000; ++count) share_tasks(count % 200 + 1);
  Cache counted(1);
  Cache cleared(4);
  std::vector<std::thread> threads;
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back(work, std::ref(counted), std::ref(cleared), seed);
  }
  for (std::thread& thread : threads) thread.join();
  pool::before_fork();
  const Cache::Counters counters = counted.counters();
  if (counters.hits + counters.misses != kThreads * kCalls) ++failures;
  Cache::set_byte_limit(0);
  if (counted.counters().bytes != 0 || cleared.counters().bytes != 0) ++failures;
  std::printf("cache, pool and team: %d threads, %d inconsistencies\n", kThreads, failures.load());
  return failures == 0 ? 0 : 1;
}
