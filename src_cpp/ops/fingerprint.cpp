#include "ops/fingerprint.h"

#include <algorithm>

#include "base/strided.h"

namespace dnnact {
namespace {

// The whole row may be one that a change leaves alone, such as a pruned filter under a scaling.
constexpr int64_t kRowsInPart = 4;
constexpr int64_t kPartItems = 32;

void append_words(const Dims& words, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(words.begin()), words.size() * sizeof(int64_t));
}

void append_values(const char* data, const Runs& runs, DType dtype, std::string& bytes) {
  int64_t count = size_of(dtype);
  for (const Run& run : runs) count *= run.size;
  const size_t start = bytes.size();
  bytes.resize(start + count);
  gather(data, runs, bytes.data() + start, size_of(dtype));
}

}  // namespace

void append_fingerprint(const View& view, std::string& bytes) {
  append_words({reinterpret_cast<int64_t>(view.data), static_cast<int64_t>(view.dtype)}, bytes);
  append_words(view.shape, bytes);
  append_words(view.strides, bytes);
  if (element_count(view.shape) == 0) return;

  const int first = view.shape.size() > 1 ? 1 : 0;
  Runs row{{1, size_of(view.dtype)}};
  for (int axis = view.shape.size() - 1; axis >= first; --axis) {
    const Run run{view.shape[axis], view.strides[axis]};
    if (run.size == 1) continue;
    if (row.back().size == 1) {
      row.back() = run;
    } else if (run.stride == row.back().size * row.back().stride) {
      row.back().size *= run.size;
    } else {
      row.push_back(run);
    }
  }
  if (first == 0) return append_values(view.data, row, view.dtype, bytes);

  const int64_t last = view.shape[0] - 1;
  const auto part_at = [&](int64_t i) {
    return view.data + last * i / (kRowsInPart - 1) * view.strides[0];
  };
  // A frozen weight is seldom in any cache, so its misses should overlap.
  for (int64_t i = 0; i < kRowsInPart; ++i) {
    __builtin_prefetch(part_at(i));
    __builtin_prefetch(part_at(i) + (std::min(row[0].size, kPartItems) - 1) * row[0].stride);
  }
  append_values(view.data + last / 2 * view.strides[0], row, view.dtype, bytes);
  const Runs part{{std::min(row[0].size, kPartItems), row[0].stride}};
  for (int64_t i = 0; i < kRowsInPart; ++i) append_values(part_at(i), part, view.dtype, bytes);
}

}  // namespace dnnact
