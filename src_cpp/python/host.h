// Python's side of a call: the GIL, the log of misses, and the choice of a cache.
#pragma once

#include "call/lookup.h"
#include "python/interpreter.h"

namespace dnnact::python {

using calls::PlanHandle;

const calls::Host& host();

const std::shared_ptr<Cache>& process_cache();
// A ContextVar whose value is None, or a tuple that starts with the selected cache.
py::handle selection_variable();
// Null for the process's, which saves counting its references in most calls.
std::shared_ptr<Cache> selected_cache();

// From the selected cache, or else built. Nothing is counted or stored.
PlanHandle plan_for(const Key& key);

}  // namespace dnnact::python
