// Cuts attention into tasks: blocks of an item's queries, or segments of its keys.
#pragma once

#include "cache/plan.h"

namespace dnnact::attention {

std::unique_ptr<Plan> make_plan(const Key& key, bool may_round);

}  // namespace dnnact::attention
