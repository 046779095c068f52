// Which results are written past the caches.
#pragma once

#include <array>

#include "ops/elementwise/job.h"

namespace dnnact::elementwise {

// By slot.
using Streamed = std::array<bool, kSlotCount>;
Streamed choose_streamed(const Job& job);

}  // namespace dnnact::elementwise
