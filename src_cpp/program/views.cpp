// The instructions that give another view of the same memory.
#include "program/instructions.h"

namespace dnnact::program {
namespace {

// Nothing if the elements do not lie so that the new shape can reach them. x is not empty.
std::optional<Dims> strides_for(const Tensor& x, const Dims& shape) {
  Dims strides(shape.size(), 0);
  int axis = shape.size() - 1;
  // Each run of x's axes that follow each other in memory becomes a run of the new ones.
  for (int end = x.rank(); end > 0;) {
    if (x.shape[--end] == 1) continue;
    const int64_t step = x.strides[end];
    int64_t length = x.shape[end];
    while (end > 0 && (x.shape[end - 1] == 1 || x.strides[end - 1] == length * step))
      length *= x.shape[--end];
    int64_t covered = 1;
    for (; axis >= 0 && covered < length; covered *= shape[axis--]) strides[axis] = covered * step;
    if (covered != length) return std::nullopt;
  }
  return strides;
}

}  // namespace

void reshape(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const Dims shape = planner.integers(planner.operand(1));
  const bool has_sizes = std::all_of(shape.begin(), shape.end(), [](int64_t n) { return n >= 0; });
  check(has_sizes && element_count(shape) == element_count(x.shape), "shape ", x.shape,
        " cannot become ", shape);
  const std::optional<Dims> strides = x.is_empty() ? std::nullopt : strides_for(x, shape);
  const Tensor* source = &x;
  if (!strides) {
    source = &planner.allocate(x.element, x.shape);
    planner.copy(x, *source);
  }
  Tensor& view = planner.alias(*source);
  view.shape = shape;
  view.strides = strides ? *strides : dense_layout(x.dtype, shape, {}).strides;
  planner.give(view);
}

void permute(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const Dims axes = planner.integers(planner.operand(1));
  const Dims all = complete_order(x.shape, {});
  check(std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end()), axes,
        " is no order of the axes of shape ", x.shape);
  Tensor& view = planner.alias(x);
  for (int i = 0; i < x.rank(); ++i) {
    view.shape[i] = x.shape[static_cast<int>(axes[i])];
    view.strides[i] = x.strides[static_cast<int>(axes[i])];
  }
  planner.give(view);
}

void expand(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  planner.give(planner.broadcast(x, planner.integers(planner.operand(1))));
}

void slice(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const int axis = planner.axis(planner.operand(1), x.rank());
  const int64_t size = x.shape[axis];
  const auto bound = [&](int operand) {
    const int64_t at = planner.integer(planner.operand(operand));
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  check(planner.integer(planner.operand(4)) > 0, "a slice's step must be positive");
  const int64_t step = std::min(planner.integer(planner.operand(4)), size + 1);
  const int64_t start = bound(2);
  Tensor& view = planner.alias(x);
  view.shape[axis] = (std::max<int64_t>(bound(3) - start, 0) + step - 1) / step;
  if (view.shape[axis] > 1) view.strides[axis] *= step;
  if (!view.is_empty()) view.offset += start * x.strides[axis];
  planner.give(view);
}

void select(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const int axis = planner.axis(planner.operand(1), x.rank());
  const int64_t position = planner.integer(planner.operand(2));
  const int64_t size = x.shape[axis];
  check(-size <= position && position < size, "shape ", x.shape, " has no position ", position,
        " along axis ", axis);
  Tensor& view = planner.alias(x);
  view.shape.clear();
  view.strides.clear();
  for (int i = 0; i < x.rank(); ++i) {
    if (i == axis) continue;
    view.shape.push_back(x.shape[i]);
    view.strides.push_back(x.strides[i]);
  }
  if (!x.is_empty()) view.offset += (position < 0 ? position + size : position) * x.strides[axis];
  planner.give(view);
}

}  // namespace dnnact::program
