// What the general kernels share. They serve masks, positions and tables in programs, and take any
// dtype. So each reads a run of values as int64 or as double, and converts its results back.
#pragma once

#include <vector>

#include "base/element.h"
#include "base/rounding.h"
#include "runtime/team.h"

namespace dnnact::general {

// The kernels' buffers have room for this many values.
constexpr int64_t kLongestRun = 256;
// About 20 microseconds' worth.
constexpr int64_t kItemsPerTask = 16 << 10;

struct Run {
  char* data;
  int64_t stride;  // in bytes
  Element element;
};
using Runs = SmallVector<Run>;

// A float becomes an integer by truncation, and INT64_MIN if it is out of range, as on x86.
int64_t truncated(double value);

// For T of int64_t or double. A narrower integer takes the low bits.
template <class T>
void load(const Run& run, int64_t count, T* values);
template <class T>
void store(const T* values, int64_t count, const Run& run);

// Calls work(runs, count) until it has covered the views, which have one shape. `cost` is that of
// an element, in plain ones.
template <class Work>
void for_each_run(std::vector<TypedView> views, int64_t cost, const Work& work) {
  const int64_t count = element_count(views[0].shape);
  if (count == 0) return;
  SmallVector<View*> merged;
  for (View& view : views) merged.push_back(&view);
  const int last = merge_axes(merged, views[0].shape.size()) - 1;
  const int64_t length = views[0].shape[last];
  const int64_t longest = std::clamp<int64_t>(kItemsPerTask / cost, 1, kLongestRun);
  const int64_t pieces = divide_up(length, longest);
  const int64_t total = count / length * pieces;
  const int64_t each = std::max<int64_t>(kItemsPerTask / cost / std::min(length, longest), 1);
  Team(total / each).for_each(divide_up(total, each), [&](int64_t task) {
    Runs runs;
    for (int64_t i = task * each; i < std::min((task + 1) * each, total); ++i) {
      const int64_t first = i % pieces * longest;
      runs.clear();
      for (const TypedView& view : views) {
        char* row = view.data + offset_of(view, last, i / pieces);
        runs.push_back({row + first * view.strides[last], view.strides[last], view.element});
      }
      work(runs, std::min(longest, length - first));
    }
  });
}

}  // namespace dnnact::general
