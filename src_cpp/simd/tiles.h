// Cutting rows into tiles whose height is a constant of their kernel.
#pragma once

#include <type_traits>

#include "simd/registers.h"

namespace dnnact::simd {
namespace {

// Calls use(std::integral_constant<int, count>) for a count from 1 to kMost.
template <int kMost, class Use>
DNNACT_FN void with_constant(int64_t count, const Use& use) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, use);
  }
  use(std::integral_constant<int, kMost>{});
}

// Cuts `rows` into as few tiles of at most kMost as possible, as evenly as possible.
template <int kMost>
struct RowTiles {
  DNNACT_FN explicit RowTiles(int64_t rows)
      : count((rows + kMost - 1) / kMost), height(rows / count), taller(rows % count) {}
  DNNACT_FN int64_t rows_of(int64_t tile) const { return height + (tile < taller ? 1 : 0); }

  int64_t count;
  int64_t height;
  int64_t taller;
};

}  // namespace
}  // namespace dnnact::simd
