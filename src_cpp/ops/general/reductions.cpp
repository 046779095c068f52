#include "ops/general/reductions.h"

#include <cmath>
#include <type_traits>

#include "ops/general/runs.h"

namespace dnnact::general {
namespace {

template <class T>
class Row {
 public:
  explicit Row(Reduction reduction)
      : reduction_(reduction), total_(reduction == Reduction::kProduct ? 1 : 0) {}

  // Running sums replace the values.
  void add(T* values, int64_t first, int64_t count) {
    if (reduction_ == Reduction::kProduct) {
      for (int64_t i = 0; i < count; ++i) total_ *= static_cast<Total>(values[i]);
    } else if (reduction_ == Reduction::kSum || reduction_ == Reduction::kRunningSum) {
      for (int64_t i = 0; i < count; ++i)
        values[i] = static_cast<T>(total_ += static_cast<Total>(values[i]));
    } else {
      for (int64_t i = 0; i < count; ++i) compare(values[i], first + i);
    }
  }

  void finish(const Run& out) const {
    if (reduction_ == Reduction::kArgMax || reduction_ == Reduction::kArgMin)
      return store(&position_, 1, out);
    const auto result = static_cast<T>(total_);
    store(&result, 1, out);
  }

 private:
  // Integers wrap around, as PyTorch's do.
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

  void compare(T value, int64_t position) {
    const auto best = static_cast<T>(total_);
    const bool wants_largest = reduction_ == Reduction::kMax || reduction_ == Reduction::kArgMax;
    const bool is_better = wants_largest ? value > best : value < best;
    if (position == 0 || is_better || (std::isnan(value) && !std::isnan(best))) {
      total_ = static_cast<Total>(value);
      position_ = position;
    }
  }

  Reduction reduction_;
  Total total_;
  int64_t position_ = 0;
};

Run part_of(const TypedView& view, int64_t row, int64_t first) {
  const int64_t stride = view.strides.back();
  return {view.data + offset_of(view, view.shape.size() - 1, row) + first * stride, stride,
          view.element};
}

template <class T>
void reduce_rows(Reduction reduction, const TypedView& x, const TypedView& out) {
  const int64_t length = x.shape.back();
  const int64_t rows = element_count(out.shape) / out.shape.back();
  const int64_t each = divide_up(kItemsPerTask, length + 1);
  const bool is_running = reduction == Reduction::kRunningSum;
  Team(rows / each).for_each(divide_up(rows, each), [&](int64_t task) {
    T values[kLongestRun];
    for (int64_t index = task * each; index < std::min((task + 1) * each, rows); ++index) {
      Row<T> row(reduction);
      for (int64_t first = 0; first < length; first += kLongestRun) {
        const int64_t count = std::min(kLongestRun, length - first);
        load(part_of(x, index, first), count, values);
        row.add(values, first, count);
        if (is_running) store(values, count, part_of(out, index, first));
      }
      if (!is_running) row.finish(part_of(out, index, 0));
    }
  });
}

}  // namespace

void reduce(Reduction reduction, const TypedView& x, const TypedView& out) {
  if (element_count(out.shape) == 0) return;
  is_float(x.element) ? reduce_rows<double>(reduction, x, out)
                      : reduce_rows<int64_t>(reduction, x, out);
}

}  // namespace dnnact::general
