#include "base/view.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"

namespace dnnact {
namespace {

bool is_empty(const Dims& shape) { return std::find(shape.begin(), shape.end(), 0) != shape.end(); }

struct Range {
  uintptr_t low;
  uintptr_t high;
};

Range byte_range(const View& view) {
  const auto start = reinterpret_cast<uintptr_t>(view.data);
  Range range{start, start + size_of(view.dtype)};
  for (int i = 0; i < view.shape.size(); ++i) {
    const uintptr_t reach = static_cast<uintptr_t>(view.strides[i]) * (view.shape[i] - 1);
    (view.strides[i] < 0 ? range.low : range.high) += reach;
  }
  return range;
}

bool ranges_meet(const View& a, const View& b) {
  if (is_empty(a.shape) || is_empty(b.shape)) return false;
  const Range first = byte_range(a);
  const Range second = byte_range(b);
  return first.low < second.high && second.low < first.high;
}

// Looks for multiples of some strides whose sum lands in an interval.
class StrideSearch {
 public:
  void allow(int64_t stride, int64_t least, int64_t most) {
    if (stride == 0 || least == most) return;
    const Term term = stride > 0 ? Term{stride, least, most} : Term{-stride, -most, -least};
    for (Term& known : terms_) {
      if (known.stride != term.stride) continue;
      known.least += term.least;
      known.most += term.most;
      return;
    }
    terms_.push_back(term);
  }

  bool reaches(int64_t low, int64_t high) {
    std::sort(terms_.begin(), terms_.end(), [](Term a, Term b) { return a.stride > b.stride; });
    return search(0, low, high);
  }

 private:
  struct Term {
    int64_t stride;
    int64_t least;
    int64_t most;
  };

  static int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

  bool search(int next, int64_t low, int64_t high) {
    if (next == terms_.size()) return low <= 0 && 0 <= high;
    int64_t rest_least = 0;
    int64_t rest_most = 0;
    for (int i = next + 1; i < terms_.size(); ++i) {
      rest_least += terms_[i].stride * terms_[i].least;
      rest_most += terms_[i].stride * terms_[i].most;
    }
    const Term term = terms_[next];
    const int64_t first = std::max(term.least, -floor_divide(rest_most - low, term.stride));
    const int64_t last = std::min(term.most, floor_divide(high - rest_least, term.stride));
    for (int64_t k = first; k <= last; ++k) {
      if (--steps_left_ < 0) return true;
      if (search(next + 1, low - k * term.stride, high - k * term.stride)) return true;
    }
    return false;
  }

  SmallVector<Term> terms_;
  int steps_left_ = 1000000;
};

// True of every array made by slicing and transposing a dense one.
bool strides_nest(const View& view) {
  for (int i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] == 1) continue;
    const int64_t stride = std::abs(view.strides[i]);
    int64_t inner_span = size_of(view.dtype);
    for (int j = 0; j < view.shape.size(); ++j) {
      const int64_t other = std::abs(view.strides[j]);
      if (j != i && other <= stride) inner_span += other * (view.shape[j] - 1);
    }
    if (inner_span > stride) return false;
  }
  return true;
}

}  // namespace

int64_t element_count(const Dims& shape) {
  constexpr int64_t kMost = INT64_MAX / 16;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > kMost)) {
      refuse(Fault::kMemory, "shape ", shape, " is too large for any memory");
    }
  }
  return empty ? 0 : count;
}

void find_memory_order(const Layout& layout, Dims& order) {
  order.clear();
  if (layout.shape.size() < 2) return;
  bool moved = false;
  for (int axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    order.push_back(axis);
    const int64_t stride = std::abs(layout.strides[axis]);
    int place = order.size() - 1;
    for (int before = place - 1; before >= 0 && stride != 0; --before) {
      const int64_t other = std::abs(layout.strides[static_cast<int>(order[before])]);
      if (other == 0) continue;
      if (other >= stride) break;
      std::swap(order[before], order[place]);
      place = before;
      moved = true;
    }
  }
  if (!moved || is_empty(layout.shape)) order.clear();
}

Dims complete_order(const Dims& shape, const Dims& order) {
  Dims axes;
  // PyTorch tells channels-last images by all of their strides, and its batch norm gets the
  // gradients wrong if an axis of size 1 is out of place.
  if (!order.empty() && order.back() == 1 && (shape.size() == 4 || shape.size() == 5) &&
      order.size() < shape.size() && std::is_sorted(order.begin(), order.end() - 1)) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (axis != 1) axes.push_back(axis);
    }
    axes.push_back(1);
    return axes;
  }
  int next = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool ordered = std::find(order.begin(), order.end(), axis) != order.end();
    axes.push_back(ordered ? order[next++] : axis);
  }
  return axes;
}

Layout dense_layout(DType dtype, const Dims& shape, const Dims& order) {
  element_count(shape);
  Layout layout{dtype, shape, Dims(shape.size(), 0)};
  const Dims axes = complete_order(shape, order);
  int64_t stride = size_of(dtype);
  for (int i = axes.size() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(axes[i]);
    layout.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return layout;
}

int merge_axes(const SmallVector<View*>& views, int count) {
  const Dims shape = views[0]->shape;
  Dims sizes;
  Dims sources;  // the axis whose stride each takes
  for (int axis = 0; axis < count; ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const View* view) {
      return view->strides[static_cast<int>(sources.back())] == view->strides[axis] * shape[axis];
    };
    if (sizes.empty() || !std::all_of(views.begin(), views.end(), continues)) {
      sizes.push_back(1);
      sources.push_back(axis);
    }
    sizes.back() *= shape[axis];
    sources.back() = axis;
  }
  if (sizes.empty()) sizes.push_back(1);
  const int left = sizes.size();
  for (int axis = count; axis < shape.size(); ++axis) {
    sizes.push_back(shape[axis]);
    sources.push_back(axis);
  }
  for (View* view : views) {
    Dims strides(sizes.size() - sources.size(), 0);
    for (const int64_t axis : sources) strides.push_back(view->strides[static_cast<int>(axis)]);
    view->shape = sizes;
    view->strides = strides;
  }
  return left;
}

int64_t offset_of(const Layout& layout, int count, int64_t index) {
  int64_t offset = 0;
  for (int axis = count - 1; axis >= 0; index /= layout.shape[axis--])
    offset += index % layout.shape[axis] * layout.strides[axis];
  return offset;
}

bool is_dense(const View& view, DType dtype) {
  int64_t stride = size_of(dtype);
  if (view.dtype != dtype || view.byte_swapped ||
      reinterpret_cast<uintptr_t>(view.data) % stride != 0)
    return false;
  for (int axis = view.shape.size() - 1; axis >= 0; stride *= view.shape[axis--]) {
    if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
  }
  return true;
}

bool same_elements(const View& a, const View& b) {
  if (a.data != b.data || size_of(a.dtype) != size_of(b.dtype) || a.shape != b.shape) return false;
  for (int i = 0; i < a.shape.size(); ++i) {
    if (a.shape[i] > 1 && a.strides[i] != b.strides[i]) return false;
  }
  return true;
}

bool overlaps_itself(const View& view) {
  if (is_empty(view.shape) || strides_nest(view)) return false;
  // Two indices collide: `axis` is the first on which they differ.
  const int64_t slack = size_of(view.dtype) - 1;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    StrideSearch search;
    search.allow(view.strides[axis], 0, view.shape[axis] - 2);
    for (int i = axis + 1; i < view.shape.size(); ++i) {
      search.allow(view.strides[i], 1 - view.shape[i], view.shape[i] - 1);
    }
    if (search.reaches(-slack - view.strides[axis], slack - view.strides[axis])) return true;
  }
  return false;
}

bool share_bytes(const View& a, const View& b) {
  if (!ranges_meet(a, b)) return false;
  StrideSearch search;
  for (int i = 0; i < a.shape.size(); ++i) search.allow(a.strides[i], 0, a.shape[i] - 1);
  for (int i = 0; i < b.shape.size(); ++i) search.allow(-b.strides[i], 0, b.shape[i] - 1);
  const int64_t gap = b.data - a.data;
  return search.reaches(gap - size_of(a.dtype) + 1, gap + size_of(b.dtype) - 1);
}

}  // namespace dnnact
