#include "program/strides.h"

#include <algorithm>

namespace dnnact::program::strides {
namespace {

// Fastest first.
Dims axes_of(int rank, bool channels_last) {
  Dims axes;
  if (channels_last) axes.push_back(1);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) axes.push_back(axis);
  }
  return axes;
}

Dims along(const Dims& shape, const Dims& axes) {
  Dims strides(shape.size(), 0);
  int64_t step = 1;
  for (const int64_t axis : axes) {
    strides[static_cast<int>(axis)] = step;
    step *= shape[static_cast<int>(axis)];
  }
  return strides;
}

bool lies_along(Strided x, const Dims& axes) {
  int64_t step = 1;
  for (const int64_t wide : axes) {
    const int axis = static_cast<int>(wide);
    if (x.shape[axis] != 1 && x.strides[axis] != step) return false;
    step *= x.shape[axis];
  }
  return true;
}

bool has_no_gaps(Strided x) {
  Dims axes = axes_of(x.shape.size(), false);
  std::sort(axes.begin(), axes.end(), [&x](int a, int b) { return x.strides[a] < x.strides[b]; });
  return lies_along(x, axes);
}

// Positive if `a` should be slower than `b`, and 0 if no operand has an opinion.
int compare(const Dims& shape, std::initializer_list<Strided> operands, int a, int b) {
  for (const Strided& x : operands) {
    const auto stride_of = [&](int axis) {
      const int own = axis - (shape.size() - x.shape.size());
      return own >= 0 && x.shape[own] == shape[axis] ? x.strides[own] : 0;
    };
    const int64_t first = stride_of(a);
    const int64_t second = stride_of(b);
    if (first == 0 || second == 0) continue;
    if (first != second) return first > second ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

// The comparison is no total order, so the result depends on the sort being by insertion.
Dims by_insertion(const Dims& shape, std::initializer_list<Strided> operands) {
  Dims axes = axes_of(shape.size(), false);
  for (int next = 1; next < axes.size(); ++next) {
    for (int place = next, before = next - 1; before >= 0; --before) {
      const int order =
          compare(shape, operands, static_cast<int>(axes[before]), static_cast<int>(axes[place]));
      if (order < 0) break;
      if (order == 0) continue;
      std::swap(axes[before], axes[place]);
      place = before;
    }
  }
  return along(shape, axes);
}

}  // namespace

Dims dense(const Dims& shape, bool channels_last) {
  return along(shape, axes_of(shape.size(), channels_last));
}

bool is_contiguous(Strided x, bool channels_last) {
  return (!channels_last || x.shape.size() == 4) &&
         lies_along(x, axes_of(x.shape.size(), channels_last));
}

bool is_channels_last(Strided x) {
  if ((x.shape.size() != 4 && x.shape.size() != 5) || x.strides[1] == 0) return false;
  int64_t least = x.strides[1];
  for (const int64_t wide : axes_of(x.shape.size(), true)) {
    const int axis = static_cast<int>(wide);
    // With one element in each image, the strides say nothing.
    if (x.strides[axis] < least || (axis == 0 && least == x.strides[1])) return false;
    least = x.strides[axis] * x.shape[axis];
  }
  return true;
}

Dims preserved(Strided x) { return has_no_gaps(x) ? x.strides : by_insertion(x.shape, {x}); }

Dims sorted(const Dims& shape, std::initializer_list<Strided> operands) {
  const auto all = [&operands](const auto& test) {
    return std::all_of(operands.begin(), operands.end(), test);
  };
  if (!all([&shape](Strided x) { return x.shape == shape; })) return by_insertion(shape, operands);
  if (all([](Strided x) { return is_contiguous(x); })) return dense(shape);
  if (all([](Strided x) { return is_contiguous(x, true); })) return dense(shape, true);
  const Strided first = *operands.begin();
  if (has_no_gaps(first) && all([&first](Strided x) { return x.strides == first.strides; }))
    return first.strides;
  return by_insertion(shape, operands);
}

std::optional<Dims> viewed(Strided x, const Dims& shape, int64_t unit) {
  Dims strides(shape.size(), unit);
  int axis = shape.size() - 1;
  // Each run of x's axes that follow each other in memory becomes a run of the new ones.
  for (int end = x.shape.size(); end > 0;) {
    const int64_t step = x.strides[end - 1];
    int64_t length = x.shape[--end];
    while (end > 0 && (x.shape[end - 1] == 1 || x.strides[end - 1] == length * step))
      length *= x.shape[--end];
    int64_t covered = 1;
    for (; axis >= 0 && (covered < length || shape[axis] == 1); covered *= shape[axis--])
      strides[axis] = covered * step;
    if (covered != length) return std::nullopt;
  }
  return strides;
}

}  // namespace dnnact::program::strides
