// Finding and building plans.
#pragma once

#include "cache/cache.h"
#include "call/host.h"

namespace dnnact::calls {

// A plan together with the cache that it came from. Saved inputs hold one, so it survives eviction.
struct PlanHandle {
  std::shared_ptr<Cache> cache;
  Cache::PlanPtr plan;
};

// Plans that were built for calls yet to be made, by their keys' hashes.
using Unstored = std::unordered_multimap<uint64_t, Cache::PlanPtr>;

// A plan looked up or built, but not yet counted. The cache and the host must outlive it.
class Lookup {
 public:
  // `saved` is forward's plan, or null. It is used if the key is the same.
  Lookup(const Host& host, Cache& cache, const Key& key, const Cache::PlanPtr* saved = nullptr);
  // On a miss it builds only what `unstored` lacks, and adds that.
  Lookup(const Host& host, Cache& cache, const Key& key, Unstored& unstored);

  const Cache::PlanPtr& plan() const { return plan_; }
  // Unless the plan has that pass already.
  void compile(Pass pass) const;
  void record(Cache::Use use) const;
  bool is_sampled() const { return sighting_.sample_weight > 0; }
  void charge(const Costs& costs) const {
    cache_.charge(*plan_, hash_, costs, sighting_.sample_weight);
  }

 private:
  const Host& host_;
  Cache& cache_;
  Cache::PlanPtr plan_;
  Cache::Sighting sighting_;
  uint64_t hash_;
  bool built_ = false;
  bool is_saved_ = false;
};

}  // namespace dnnact::calls
