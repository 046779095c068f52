// Finding and building plans.
#pragma once

#include "cache/cache.h"
#include "python/interpreter.h"

namespace dnnact::python {

// A plan together with the cache that it came from. Saved inputs hold one, so it survives eviction.
struct PlanHandle {
  std::shared_ptr<Cache> cache;
  Cache::PlanPtr plan;
};

const std::shared_ptr<Cache>& process_cache();
// A ContextVar whose value is None, or a tuple that starts with the selected cache.
py::handle selection_variable();

// A plan looked up or built, but not yet counted.
class Lookup {
 public:
  // With forward's handle, its cache is used, and its plan if the key is the same.
  Lookup(const Key& key, const PlanHandle* saved);

  const Plan& plan() const { return *plan_; }
  PlanHandle handle() const { return {selected_ ? selected_ : process_cache(), plan_}; }
  // Unless the plan has that pass already.
  void compile(Pass pass) const;
  void record(Cache::Use use) const;
  bool is_sampled() const { return sighting_.sample_weight > 0; }
  void charge(const Costs& costs) const {
    cache().charge(*plan_, hash_, costs, sighting_.sample_weight);
  }

 private:
  Cache& cache() const { return selected_ ? *selected_ : *process_cache(); }

  std::shared_ptr<Cache> selected_;
  Cache::PlanPtr plan_;
  Cache::Sighting sighting_;
  uint64_t hash_;
  bool built_ = false;
  bool is_saved_ = false;
};

}  // namespace dnnact::python
