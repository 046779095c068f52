#include "ops/general/indexing.h"

#include <cstring>
#include <stdexcept>
#include <string>

#include "ops/general/runs.h"

namespace dnnact::general {
namespace {

// With a constant size, the compiler makes each copy one move.
template <int64_t kBytes>
void copy_items(const char* table, const int64_t* offsets, int64_t count, const Run& out,
                int64_t bytes) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(out.data + i * out.stride, table + offsets[i], kBytes > 0 ? kBytes : bytes);
}

[[noreturn]] void refuse_index(int64_t index, int64_t size) {
  throw std::out_of_range("index " + std::to_string(index) + " is outside a table of " +
                          std::to_string(size) + " entries");
}

}  // namespace

void look_up(const Lookup& lookup) {
  constexpr int kFirstAxis = 2;
  constexpr int64_t kBytesPerStep = 16;
  std::vector<TypedView> views{lookup.table, lookup.out};
  for (const Lookup::Axis& axis : lookup.axes) views.push_back(axis.indices);
  const int64_t bytes = lookup.item_bytes;
  const auto copy = bytes == 1   ? copy_items<1>
                    : bytes == 4 ? copy_items<4>
                    : bytes == 8 ? copy_items<8>
                                 : copy_items<0>;
  for_each_run(std::move(views), 1 + bytes / kBytesPerStep, [&](const Runs& runs, int64_t count) {
    int64_t offsets[kLongestRun];
    int64_t indices[kLongestRun];
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * runs[0].stride;
    for (int which = kFirstAxis; which < runs.size(); ++which) {
      const Lookup::Axis& axis = lookup.axes[which - kFirstAxis];
      const int64_t least = lookup.counts_from_end ? -axis.size : 0;
      load(runs[which], count, indices);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices[i];
        if (index < least || index >= axis.size) refuse_index(index, axis.size);
        offsets[i] += (index < 0 ? index + axis.size : index) * axis.stride;
      }
    }
    if (bytes > 0) copy(runs[0].data, offsets, count, runs[1], bytes);
  });
}

}  // namespace dnnact::general
