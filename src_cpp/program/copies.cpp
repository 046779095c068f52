// The instructions that only move values.
#include <cmath>

#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr int64_t kWidestPadding = INT32_MAX;

// `count` positions along an axis, `step` apart. The step may be 0 or negative.
Tensor& part_of(Schedule& schedule, const Tensor& x, int axis, int64_t start, int64_t count,
                int64_t step = 1) {
  Tensor& part = schedule.alias(x);
  part.offset += start * x.view.strides[axis];
  part.view.shape[axis] = count;
  part.view.strides[axis] *= step;
  return part;
}

// A result stays in the order of its source, unless it has to be in PyTorch's.
Tensor& allocate_like(Planner& planner, const Tensor& source, DType dtype, const Dims& shape,
                      const Dims& strides, bool is_returned) {
  if (is_returned) return planner.schedule().allocate(layout_of(dtype, shape, strides));
  Dims order;
  find_memory_order(source.view, order);
  return planner.schedule().allocate(dense_layout(dtype, shape, order));
}

// Fills the two ends of `whole` along an axis, from the `size` positions between them.
void fill_ends(Planner& planner, const Tensor& whole, int axis, int64_t before, int64_t size) {
  Schedule& schedule = planner.schedule();
  const int64_t after = whole.shape()[axis] - before - size;
  const int64_t mode = planner.integer(1);
  const int64_t widest = mode == kReflect ? size - 1 : mode == kCircular ? size : kWidestPadding;
  require(std::max(before, after) <= widest, "the padding is wider than the tensor");
  const int64_t last = before + size - 1;
  const auto fill = [&](int64_t start, int64_t count, int64_t mirror, int64_t edge, int64_t wrap) {
    if (count == 0) return;
    Tensor& source = mode == kReflect     ? part_of(schedule, whole, axis, mirror, count, -1)
                     : mode == kReplicate ? part_of(schedule, whole, axis, edge, count, 0)
                     : mode == kCircular  ? part_of(schedule, whole, axis, wrap, count)
                                          : planner.number(planner.real(2));
    schedule.copy(source, part_of(schedule, whole, axis, start, count));
  };
  fill(0, before, 2 * before, before, size);
  fill(last + 1, after, last - 1, last, before);
}

}  // namespace

void cast(Planner& planner) {
  Tensor& x = planner.lazy_tensor(0);
  const DType dtype = planner.dtype(1);
  if (dtype == x.dtype()) return planner.give(x, x.strides);
  planner.give(planner.converted(planner.computed(x), dtype), strides::preserved(x.in_torch()));
}

void cat(Planner& planner) {
  SmallVector<Tensor*> parts;
  std::optional<DType> dtype;
  bool channels_last = true;
  for (int i = 1; i < planner.count(); ++i) {
    const Operand& given = planner.operand(i);
    // An empty vector goes with any shape. A new cache of keys starts as one.
    const bool is_skipped = given.kind == Operand::kTensor && given.tensor->shape() == Dims{0} &&
                            given.tensor->dtype() != DType::kBool;
    Tensor& part = is_skipped ? *given.tensor : planner.tensor(i);
    dtype = promote(dtype.value_or(part.dtype()), part.dtype());
    channels_last = channels_last && strides::is_channels_last(part.in_torch());
    if (!is_skipped) parts.push_back(&part);
  }
  if (!dtype || parts.empty()) refuse(Fault::kUnsupported, "a tensor is empty");
  const int axis = wrapped(planner.integer(0), parts[0]->rank());
  Dims shape = parts[0]->shape();
  int64_t total = 0;
  for (const Tensor* part : parts) {
    require(part->rank() == shape.size(), "the ranks differ");
    shape[axis] = part->shape()[axis];
    require(part->shape() == shape, "the shapes differ");
    total = element_count({total + shape[axis]});
  }
  shape[axis] = total;
  element_count(shape);
  const Dims strides = strides::dense(shape, channels_last);
  const Instruction::Use use = planner.instruction().use;
  const bool may_be_returned =
      use == Instruction::kReturned || use == Instruction::kSharedAndReturned;
  Tensor& result = allocate_like(planner, *parts[0], *dtype, shape, strides, may_be_returned);
  int64_t start = 0;
  for (Tensor* part : parts) {
    const int64_t size = part->shape()[axis];
    planner.schedule().copy(*part, part_of(planner.schedule(), result, axis, start, size));
    start += size;
  }
  planner.give(result, strides);
}

void pad(Planner& planner) {
  Tensor& x = planner.lazy_tensor(0);
  const int64_t mode = planner.integer(1);
  const Dims widths = planner.rest(3);
  const int padded = widths.size() / 2;
  require(widths.size() % 2 == 0 && padded <= x.rank() && kConstant <= mode && mode <= kCircular,
          "the padding does not fit its tensor");
  // Autocast widens some of the others.
  require(mode == kConstant ||
              (0 < padded && padded < 3 && x.rank() == padded + 2 && !planner.autocast()),
          "a program pads only batches of images in this mode");
  require(x.dtype() == DType::kFloat64 || !(std::abs(planner.real(2)) > 65504),
          "the padding's value is large");
  Dims shape = x.shape();
  for (int i = 0; i < widths.size(); ++i) {
    require(0 <= widths[i] && widths[i] <= kWidestPadding, "the padding is negative");
    shape[x.rank() - 1 - i / 2] += widths[i];
  }
  element_count(shape);
  if (shape == x.shape() && mode == kConstant)
    return planner.give(planner.schedule().alias(planner.computed(x)),
                        strides::preserved(x.in_torch()));
  const Dims strides =
      strides::dense(shape, mode != kCircular && strides::is_channels_last(x.in_torch()));
  const bool is_returned = planner.instruction().use == Instruction::kReturned;
  // A convolution that is still to come writes between the edges itself, which saves a copy.
  const bool is_written_in_place = !is_returned && x.deferred != nullptr &&
                                   x.deferred->kind == Deferred::kConv &&
                                   x.deferred->shape == x.shape();
  Tensor& result =
      is_written_in_place
          ? planner.schedule().allocate(layout_of(x.dtype(), shape, strides::dense(shape, true)))
          : allocate_like(planner, planner.computed(x), x.dtype(), shape, strides, is_returned);
  // Each box is the next one without the ends of one axis.
  SmallVector<Tensor*> boxes{&result};
  for (int i = 0; i < padded; ++i) {
    const int axis = x.rank() - 1 - i;
    boxes.push_back(&part_of(planner.schedule(), *boxes[i], axis, widths[2 * i], x.shape()[axis]));
  }
  if (planner.computed(x, false, boxes.back()).storage != result.storage)
    planner.schedule().copy(x, *boxes.back());
  for (int i = padded - 1; i >= 0; --i) {
    const int axis = x.rank() - 1 - i;
    fill_ends(planner, *boxes[i], axis, widths[2 * i], x.shape()[axis]);
  }
  planner.give(result, strides);
}

}  // namespace dnnact::program
