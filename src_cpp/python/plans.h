// Finding, building and describing plans.
#pragma once

#include "core/cache.h"
#include "python/interpreter.h"

namespace dnnact::python {

// A plan together with the cache that it came from. Saved inputs hold one, so it survives eviction.
struct Pin {
  std::shared_ptr<Cache> cache;
  Cache::PlanPtr plan;
};

const std::shared_ptr<Cache>& process_cache();
// A ContextVar whose value is None, or a tuple that starts with the selected cache.
py::handle selection_variable();

// A plan looked up or built, but not yet counted.
class Lookup {
 public:
  // With a pin, its cache is used, and its plan if the key is the same.
  Lookup(const Key& key, const Pin* pin);

  const Plan& plan() const { return *plan_; }
  Pin pin() const { return {selected_ ? selected_ : process_cache(), plan_}; }
  void record(Cache::Use use) const;

 private:
  Cache& cache() const { return selected_ ? *selected_ : *process_cache(); }

  std::shared_ptr<Cache> selected_;
  Cache::PlanPtr plan_;
  uint64_t hash_;
  bool built_ = false;
  bool pinned_ = false;
};

py::dict describe_plan(const Plan& plan, uint64_t hits);
// From what describe_plan gives.
Key key_from_description(py::handle name, const py::sequence& inputs, py::handle parameters,
                         py::handle backend, int device);

}  // namespace dnnact::python
