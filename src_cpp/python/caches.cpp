#include "python/caches.h"

#include <pybind11/stl.h>

#include "python/descriptions.h"
#include "python/host.h"
#include "runtime/pool.h"

namespace dnnact::python {
namespace {

// Describing this many takes a few milliseconds, after which other threads get a turn.
constexpr size_t kEntriesPerTurn = 512;

void add_causes(const std::map<std::string, Cache::Misses>& causes, const py::dict& fields) {
  py::dict counts;
  py::dict seconds;
  for (const auto& [cause, misses] : causes) {
    counts[cause.c_str()] = misses.count;
    seconds[cause.c_str()] = misses.build_seconds;
  }
  fields["misses_by_cause"] = counts;
  fields["build_seconds_by_cause"] = seconds;
}

void add_costs(const Costs& costs, const py::dict& fields) {
  fields["stall_seconds"] = costs.stalled;
  fields["reorder_seconds"] = costs.reordering;
  fields["refetch_seconds"] = costs.refetching;
}

// "linear:gelu" counts as linear.
void add_operations(const Cache::Counters& counters, const py::dict& fields) {
  std::map<std::string, uint64_t> calls;
  std::map<std::string, double> seconds;
  for (const auto& [op, usage] : counters.operations) {
    if (usage.calls == 0) continue;
    const std::string name = op->name.substr(0, op->name.find(':'));
    calls[name] += usage.calls;
    seconds[name] += usage.run_seconds;
  }
  fields["calls_by_operation"] = calls;
  fields["run_seconds_by_operation"] = seconds;
}

py::dict counters_of(const Cache& cache) {
  const Cache::Counters c = cache.counters();
  const py::dict fields;
  const py::dict waste;
  add_causes(c.causes, fields);
  add_causes(c.waste.causes, waste);
  add_costs(c.costs, fields);
  add_costs(c.waste.costs, waste);
  add_operations(c, fields);
  fields["waste"] = waste;
  fields["hits"] = c.hits;
  fields["misses"] = c.misses;
  fields["maxsize"] = c.maxsize;
  fields["currsize"] = c.currsize;
  fields["evictions"] = c.evictions;
  fields["backward_hits"] = c.backward_hits;
  fields["build_seconds"] = c.build_seconds;
  fields["run_seconds"] = c.costs.running;
  fields["saved_seconds"] = c.saved_seconds;
  fields["plan_bytes"] = c.bytes;
  fields["size_needed"] = c.size_needed;
  fields["byte_limit"] = c.byte_limit;
  fields["lacks_bytes"] = c.lacks_bytes;
  fields["clears"] = c.clears;
  return fields;
}

py::list usage_of(const std::vector<Cache::Entry>& entries, uint64_t described_up_to) {
  py::list rows;
  size_t described = 0;
  for (const Cache::Entry& e : entries) {
    py::object description = py::none();
    if (e.serial > described_up_to) {
      description = describe_plan(*e.plan, e.hits);
      const ReleasedGil turn(++described % kEntriesPerTurn == 0);
    }
    rows.append(py::make_tuple(description, e.serial, e.hits, e.calls, e.costs.running,
                               e.costs.reordering));
  }
  return rows;
}

py::list costliest_of(const Cache& cache, size_t most) {
  const std::vector<Cache::Entry> entries = [&] {
    const ReleasedGil released(true);
    return cache.costliest(most);
  }();
  return usage_of(entries, 0);
}

py::dict pool_counters() {
  const pool::Counters c = pool::counters();
  py::dict fields;
  fields["pool_hits"] = c.hits;
  fields["pool_misses"] = c.misses;
  fields["pool_bytes"] = c.idle_bytes;
  fields["pool_bytes_needed"] = c.limit_needed > c.limit ? c.limit_needed : 0;
  fields["packed_bytes"] = c.lasting_bytes;
  fields["pool_clears"] = c.clears;
  return fields;
}

}  // namespace

void bind_cache(py::module_& module) {
  module.def("forget_waste", Cache::forget_all_waste);
  py::class_<Cache, std::shared_ptr<Cache>>(module, "PlanCache")
      .def(py::init<size_t>())
      .def("resize", &Cache::resize)
      .def("clear", &Cache::clear)
      .def("counters", counters_of)
      .def("costliest", costliest_of)
      .def("entries", [](const Cache& cache, uint64_t described_up_to) {
        return usage_of(cache.entries(), described_up_to);
      });
  py::class_<PlanHandle>(module, "PlanHandle")
      .def_readonly("cache", &PlanHandle::cache)
      .def("describe",
           [](const PlanHandle& handle) {
             return describe_plan(*handle.plan, handle.cache->hits_of(handle.plan->key));
           })
      .def("store", [](const PlanHandle& handle) {
        handle.cache->record(handle.plan, handle.plan->key.hash(), Cache::Use::kWarmUp, true, {});
      });
  module.attr("process_cache") = process_cache();
  module.attr("selection") = selection_variable();
  module.def("set_cache_byte_limit", Cache::set_byte_limit);
}

void bind_pool(py::module_& module) {
  // Exposing the bytes lets NumPy make a view of a pooled result writable again.
  py::class_<pool::Buffer>(module, "PooledBuffer", py::buffer_protocol())
      .def_buffer([](const pool::Buffer& buffer) {
        return py::buffer_info(reinterpret_cast<uint8_t*>(buffer.data()),
                               static_cast<py::ssize_t>(buffer.capacity()));
      });
  module.def("pool_counters", pool_counters);
  module.def("set_pool_limit", [](size_t bytes) {
    if (bytes > pool::counters().limit) Cache::forget_waste(&Costs::refetching);
    pool::set_limit(bytes);
  });
  module.def("set_sweep_period", pool::set_sweep_period);
  module.def("clear_pool", pool::clear);
}

}  // namespace dnnact::python
