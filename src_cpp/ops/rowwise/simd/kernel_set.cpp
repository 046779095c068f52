#include "ops/rowwise/simd/kernel_set.h"

#include "base/rounding.h"
#include "base/small_vector.h"
#include "runtime/isa.h"
#include "runtime/team.h"

namespace dnnact::rowwise {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

Totals reduce_segments(const Tile& tile, Reducer reducer, const void* closure, bool takes_largest) {
  if (tile.length <= kSegment) return reducer(closure, 0, tile.length);
  std::vector<Totals> parts(divide_up(tile.length, kSegment));
  Team(tile.useful_threads).share(static_cast<int64_t>(parts.size()), [&](Team::Member& member) {
    member.for_each(
        [&](int64_t i) {
          parts[i] = reducer(closure, i * kSegment, std::min((i + 1) * kSegment, tile.length));
        },
        tile.flushes);
  });
  Totals all = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) {
    all.first = takes_largest ? std::max(all.first, parts[i].first) : all.first + parts[i].first;
    all.second += parts[i].second;
  }
  return all;
}

}  // namespace dnnact::rowwise
