#include "call/lookup.h"

#include "onednn/library.h"

namespace dnnact::calls {
namespace {

Cache::PlanPtr build(const Host& host, const Key& key) {
  const auto start = meter::Clock::now();
  std::unique_ptr<Plan> plan = key.op().plan(key, onednn::features());
  if (!plan->is_compiled(Pass::kForward)) {
    host.run_long([&] {
      const auto compiling = meter::Clock::now();
      plan->compile(Pass::kForward);
      plan->compile_seconds = meter::seconds_since(compiling);
    });
  }
  plan->build_seconds = meter::seconds_since(start);
  return plan;
}

// Planning is timed again, now that its code is warm. Compiling would take too long for that.
void time_rebuilding(const Plan& plan) {
  double least = plan.build_seconds - plan.compile_seconds;
  for (int i = 0; i < 2; ++i) {
    const auto start = meter::Clock::now();
    const std::unique_ptr<Plan> again = plan.key.op().plan(plan.key, onednn::features());
    least = std::min(least, meter::seconds_since(start));
  }
  plan.rebuild_seconds.store(least + plan.compile_seconds, std::memory_order_relaxed);
}

}  // namespace

Lookup::Lookup(const Host& host, Cache& cache, const Key& key, const Cache::PlanPtr* saved)
    : host_(host), cache_(cache), hash_(key.hash()) {
  is_saved_ = saved != nullptr && (*saved)->key == key;
  plan_ = is_saved_ ? *saved : cache.peek(key, hash_, sighting_);
  built_ = plan_ == nullptr;
  if (built_) plan_ = build(host, key);
}

Lookup::Lookup(const Host& host, Cache& cache, const Key& key, Unstored& unstored)
    : host_(host), cache_(cache), hash_(key.hash()) {
  plan_ = cache.peek(key, hash_, sighting_);
  built_ = plan_ == nullptr;
  if (!built_) return;
  const auto [first, last] = unstored.equal_range(hash_);
  const auto found =
      std::find_if(first, last, [&key](const auto& own) { return own.second->key == key; });
  plan_ = found != last ? found->second : unstored.emplace(hash_, build(host, key))->second;
}

void Lookup::compile(Pass pass) const {
  if (plan_->is_compiled(pass)) return;
  const auto start = meter::Clock::now();
  host_.run_long([&] { plan_->compile(pass); });
  cache_.reweigh(*plan_, meter::seconds_since(start));
}

void Lookup::record(Cache::Use use) const {
  const bool is_hit = !built_ && use != Cache::Use::kWarmUp;
  if (is_hit && plan_->rebuild_seconds.load(std::memory_order_relaxed) < 0) time_rebuilding(*plan_);
  const std::string cause =
      cache_.record(plan_, hash_, is_saved_ ? Cache::Use::kSavedBackward : use, built_, sighting_);
  if (!cause.empty()) host_.note_miss(*plan_, cause);
}

}  // namespace dnnact::calls
