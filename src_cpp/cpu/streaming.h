// Which results are written past the caches.
#pragma once

#include <array>

#include "core/job.h"

namespace dnnact::cpu {

// By slot.
using Streamed = std::array<bool, kSlotCount>;
Streamed choose_streamed(const Job& job);

}  // namespace dnnact::cpu
