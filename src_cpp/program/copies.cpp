// The instructions that only move values. A result keeps the memory order of its source, so images
// stay channels-last.
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr int64_t kWidestPadding = INT32_MAX;

// `count` positions along an axis, `step` apart. The step may be 0 or negative.
Tensor& part_of(Planner& planner, const Tensor& x, int axis, int64_t start, int64_t count,
                int64_t step = 1) {
  Tensor& part = planner.alias(x);
  part.shape[axis] = count;
  part.strides[axis] *= step;
  if (!part.is_empty()) part.offset += start * x.strides[axis];
  return part;
}

// Dense, with its axes in the order of those of `source`, which may be 1 long where it is not.
Dims order_like(const Tensor& source) {
  const Dims order = order_of(source);
  return order.empty() ? order : complete_order(source.shape, order);
}

}  // namespace

Padded::Padded(Planner& planner, Element element, const Dims& inner, const Dims& order,
               const Dims& all_widths)
    : widths(all_widths) {
  check(widths.size() == 2 * inner.size(), "a padding needs two widths for each axis");
  Dims shape = inner;
  for (int i = 0; i < widths.size(); ++i) {
    check(0 <= widths[i] && widths[i] <= kWidestPadding, "a padding's width is out of range");
    shape[i / 2] += widths[i];
  }
  boxes.push_back(&planner.allocate(element, shape, order));
  for (int axis = 0; axis < inner.size(); ++axis)
    boxes.push_back(&part_of(planner, *boxes.back(), axis, widths[2 * axis], inner[axis]));
}

Tensor& Padded::fill_edges(Planner& planner, Padding mode, double value) const {
  for (int axis = boxes.size() - 2; axis >= 0; --axis) {
    const Tensor& box = *boxes[axis];
    const int64_t before = widths[2 * axis];
    const int64_t after = widths[2 * axis + 1];
    const int64_t size = inside().shape[axis];
    const int64_t last = before + size - 1;
    // Each mode but the first reads from its own position among the last three.
    const auto fill = [&](int64_t start, int64_t count, int64_t mirror, int64_t edge,
                          int64_t wrap) {
      if (count == 0) return;
      const int64_t least = mode == Padding::kReflect    ? count + 1
                            : mode == Padding::kCircular ? count
                                                         : 1;
      check(mode == Padding::kConstant || size >= least, "a padding is wider than its tensor");
      const Tensor& source =
          mode == Padding::kConstant   ? planner.number(value)
          : mode == Padding::kReflect  ? part_of(planner, box, axis, mirror, count, -1)
          : mode == Padding::kCircular ? part_of(planner, box, axis, wrap, count)
                                       : part_of(planner, box, axis, edge, count, 0);
      planner.copy(source, part_of(planner, box, axis, start, count));
    };
    fill(0, before, 2 * before, before, size);
    fill(last + 1, after, last - 1, last, before);
  }
  return *boxes[0];
}

void cast(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const Element element = Planner::element(planner.operand(1));
  if (element == x.element) return planner.give(x);
  const Tensor& result = planner.allocate(element, x.shape, order_of(x));
  planner.copy(x, result);
  planner.give(result);
}

void cat(Planner& planner) {
  const std::vector<Operand>& parts = Planner::list(planner.operand(0));
  check(!parts.empty(), "there is nothing to concatenate");
  const Tensor& first = planner.tensor(parts[0]);
  const int axis = planner.axis(planner.operand(1), first.rank());
  Dims shape = first.shape;
  int64_t total = 0;
  for (const Operand& operand : parts) {
    const Tensor& part = planner.tensor(operand);
    if (part.rank() == first.rank()) shape[axis] = part.shape[axis];
    check(part.shape == shape, "shapes ", first.shape, " and ", part.shape,
          " cannot be concatenated along axis ", axis);
    total = element_count({total + shape[axis]});
  }
  shape[axis] = total;
  const Tensor& result = planner.allocate(first.element, shape, order_like(first));
  int64_t start = 0;
  for (const Operand& operand : parts) {
    const Tensor& part = planner.tensor(operand);
    planner.copy(part, part_of(planner, result, axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  planner.give(result);
}

void pad(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const std::optional<Padding> mode = Planner::name(planner.operand(2)).padding;
  if (!mode) refuse(Fault::kValue, "a padding's mode is unknown");
  const Padded padded(planner, x.element, x.shape, order_like(x),
                      planner.integers(planner.operand(1)));
  planner.copy(x, padded.inside());
  planner.give(padded.fill_edges(planner, *mode, planner.real(planner.operand(3))));
}

}  // namespace dnnact::program
