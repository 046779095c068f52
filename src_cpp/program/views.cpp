// Each view is taken twice: of the tensor as it lies, and as it would in PyTorch.
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr const char* kMisfit = "a view does not fit its tensor";

// Builds a view of `x`, one axis at a time.
class Axes {
 public:
  Axes(Planner& planner, const Tensor& x)
      : planner_(planner), x_(x), result_(planner.schedule().add_tensor()) {
    result_.view.dtype = x.dtype();
    result_.storage = x.storage;
    result_.offset = x.offset;
  }

  void add(int64_t size, int64_t bytes, int64_t stride) {
    require(result_.rank() < kMaxRank, kMisfit);
    result_.view.shape.push_back(size);
    result_.view.strides.push_back(size > 1 ? bytes : 0);
    strides_.push_back(stride);
  }
  void keep(int axis) { add(x_.shape()[axis], x_.view.strides[axis], x_.strides[axis]); }
  // An axis of size 1, in front of `axis`.
  void insert(int axis) { add(1, 0, axis < x_.rank() ? x_.shape()[axis] * x_.strides[axis] : 1); }
  void select(int axis, int64_t position) {
    const int64_t size = x_.shape()[axis];
    require(-size <= position && position < size, kMisfit);
    result_.offset += (position < 0 ? position + size : position) * x_.view.strides[axis];
  }
  void slice(int axis, int64_t start, int64_t stop, int64_t step) {
    const int64_t size = x_.shape()[axis];
    const auto clamped = [size](int64_t at) {
      return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
    };
    require(0 < step && step <= size, kMisfit);
    const int64_t first = clamped(start);
    const int64_t count = (std::max<int64_t>(clamped(stop) - first, 0) + step - 1) / step;
    if (count > 0) select(axis, first);
    add(count, x_.view.strides[axis] * step, x_.strides[axis] * step);
  }
  void give() const {
    element_count(result_.shape());
    planner_.give(result_, strides_);
  }

 private:
  Planner& planner_;
  const Tensor& x_;
  Tensor& result_;
  Dims strides_;
};

Dims inferred(Dims shape, int64_t count) {
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  require(std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size > 0; }), kMisfit);
  if (unknown != shape.end()) *unknown = count / element_count(shape);
  require(element_count(shape) == count, kMisfit);
  return shape;
}

void give_reshaped(Planner& planner, const Dims& sizes, bool may_copy) {
  Tensor& x = planner.lazy_tensor(0);
  const Dims shape = inferred(sizes, element_count(x.shape()));
  const std::optional<Dims> strides = strides::viewed(x.in_torch(), shape);
  require(strides || may_copy, "a view needs other strides");
  // transformers' Conv1D ends in a view, which must not hide what follows from the product.
  const bool stays_deferred = x.deferred != nullptr && x.deferred->kind == Deferred::kLinear &&
                              !shape.empty() && x.rank() > 0 && shape.back() == x.shape().back();
  planner.give(stays_deferred ? planner.defer(*x.deferred, x.dtype(), shape)
                              : planner.reshaped(planner.computed(x), shape),
               strides ? *strides : strides::dense(shape));
}

void give_permuted(Planner& planner, const Tensor& x, const Dims& order) {
  Axes axes(planner, x);
  for (const int64_t axis : order) axes.keep(static_cast<int>(axis));
  axes.give();
}

void give_part(Planner& planner, const Tensor& x, int axis, int64_t start, int64_t size) {
  require(start < x.shape()[axis], kMisfit);
  Axes axes(planner, x);
  for (int i = 0; i < x.rank(); ++i)
    i == axis ? axes.slice(i, start, start + size, 1) : axes.keep(i);
  axes.give();
}

// Of equal parts, but for the last.
void give_equal_part(Planner& planner, const Tensor& x, int axis, int64_t size) {
  const int64_t length = x.shape()[axis];
  const int64_t part = planner.integer(3);
  require(size > 0 && 0 <= part && part <= (length - 1) / size, kMisfit);
  give_part(planner, x, axis, part * size, std::min(size, length));
}

}  // namespace

void view(Planner& planner) { give_reshaped(planner, planner.rest(1), false); }

void reshape(Planner& planner) { give_reshaped(planner, planner.rest(1), true); }

void flatten(Planner& planner) {
  Tensor& x = planner.lazy_tensor(0);
  const int first = wrapped(planner.integer(1), x.rank());
  const int last = wrapped(planner.integer(2), x.rank());
  require(first <= last, kMisfit);
  if (first == last) return planner.give(x, x.strides);
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis <= first || axis > last) shape.push_back(axis == first ? -1 : x.shape()[axis]);
  }
  give_reshaped(planner, shape, true);
}

// No operation needs the copy.
void contiguous(Planner& planner) {
  Tensor& x = planner.lazy_tensor(0);
  planner.give(x, strides::is_contiguous(x.in_torch()) ? x.strides : strides::dense(x.shape()));
}

void transpose(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  Dims order = complete_order(x.shape(), {});
  std::swap(order[wrapped(planner.integer(1), x.rank())],
            order[wrapped(planner.integer(2), x.rank())]);
  give_permuted(planner, x, order);
}

void permute(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  Dims order = planner.rest(1);
  for (int64_t& axis : order) axis = wrapped(axis, x.rank());
  const Dims all = complete_order(x.shape(), {});
  require(std::is_permutation(order.begin(), order.end(), all.begin(), all.end()), kMisfit);
  give_permuted(planner, x, order);
}

void unsqueeze(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const int place = wrapped(planner.integer(1), x.rank() + 1);
  Axes axes(planner, x);
  for (int axis = 0; axis <= x.rank(); ++axis) {
    if (axis == place) axes.insert(axis);
    if (axis < x.rank()) axes.keep(axis);
  }
  axes.give();
}

void expand(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const Dims shape = planner.rest(1);
  const int added = shape.size() - x.rank();
  require(added >= 0, kMisfit);
  Axes axes(planner, x);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    const int own = axis - added;
    if (own >= 0 && (size == -1 || size == x.shape()[own])) {
      axes.keep(own);
    } else {
      // PyTorch gives a new axis of size 1 a stride by a rule of its own.
      require(size > 1 && (own < 0 || x.shape()[own] == 1), kMisfit);
      axes.add(size, 0, 0);
    }
  }
  axes.give();
}

void index(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const Dims& subscripts = planner.integers(1);
  const auto count = [&](Subscript kind) {
    return static_cast<int>(std::count(subscripts.begin(), subscripts.end(), kind));
  };
  const int unnamed = x.rank() - count(kPosition) - count(kSlice);
  require(unnamed >= 0 && count(kEllipsis) <= 1, kMisfit);
  Axes axes(planner, x);
  int axis = 0;
  int next = 2;
  const auto integer_or = [&](int i, int64_t absent) {
    return planner.is_none(i) ? absent : planner.integer(i);
  };
  for (const int64_t subscript : subscripts) {
    if (subscript == kPosition) {
      axes.select(axis++, planner.integer(next++));
    } else if (subscript == kSlice) {
      axes.slice(axis++, integer_or(next, 0), integer_or(next + 1, INT64_MAX),
                 integer_or(next + 2, 1));
      next += 3;
    } else if (subscript == kEllipsis) {
      for (const int end = axis + unnamed; axis < end;) axes.keep(axis++);
    } else {
      axes.insert(axis);
    }
  }
  while (axis < x.rank()) axes.keep(axis++);
  axes.give();
}

void split(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const int axis = wrapped(planner.integer(2), x.rank());
  if (planner.operand(1).kind == Operand::kInteger)
    return give_equal_part(planner, x, axis, planner.integer(1));
  const Dims& sizes = planner.integers(1);
  const int part = wrapped(planner.integer(3), sizes.size());
  int64_t start = 0;
  int64_t total = 0;
  for (int i = 0; i < sizes.size(); ++i) {
    require(0 <= sizes[i] && sizes[i] <= x.shape()[axis] - total, kMisfit);
    if (i == part) start = total;
    total += sizes[i];
  }
  require(total == x.shape()[axis], kMisfit);
  give_part(planner, x, axis, start, sizes[part]);
}

void chunk(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const int axis = wrapped(planner.integer(2), x.rank());
  require(planner.integer(1) > 0, kMisfit);
  give_equal_part(planner, x, axis, (x.shape()[axis] - 1) / planner.integer(1) + 1);
}

void unbind(Planner& planner) {
  const Tensor& x = planner.tensor(0);
  const int chosen = wrapped(planner.integer(1), x.rank());
  Axes axes(planner, x);
  for (int axis = 0; axis < x.rank(); ++axis)
    axis == chosen ? axes.select(axis, planner.integer(2)) : axes.keep(axis);
  axes.give();
}

}  // namespace dnnact::program
