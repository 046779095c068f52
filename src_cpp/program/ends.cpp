// What goes into a program, and what comes out.
#include <numeric>

#include "program/instructions.h"

namespace dnnact::program {
namespace {

// Narrowing must not turn an index that is out of range into one that is not.
void convert_integers(const std::vector<TypedView>& views, const Option& option) {
  if (!general::fits(views[0], views[1].element)) {
    throw std::out_of_range(static_cast<const Name*>(option.pointer)->text +
                            " has a value that does not fit " + name_of(views[1].element));
  }
  general::convert(views[0], views[1]);
}

// Strides must leave no gap, and give no two elements one place.
Layout dense_with(const Tensor& x, const Dims& strides) {
  check(strides.size() == x.rank(), "a result needs a stride for each axis");
  Dims axes(x.rank(), 0);
  std::iota(axes.begin(), axes.end(), 0);
  const auto stride_of = [&strides](int64_t axis) { return strides[static_cast<int>(axis)]; };
  std::sort(axes.begin(), axes.end(),
            [&](int64_t a, int64_t b) { return stride_of(a) < stride_of(b); });
  Layout layout{x.dtype, x.shape, strides};
  const int64_t count = element_count(x.shape);
  int64_t next = 1;
  for (const int64_t axis : axes) {
    const int64_t size = x.shape[static_cast<int>(axis)];
    const int64_t stride = stride_of(axis);
    const bool is_free = size <= 1 || count == 0;
    check(is_free ? 0 <= stride && stride <= INT64_MAX / 16 : stride == next, "strides ", strides,
          " are not dense for shape ", x.shape);
    next *= std::max<int64_t>(size, 1);
    layout.strides[static_cast<int>(axis)] *= size_of(x.element);
  }
  return layout;
}

}  // namespace

void argument(Planner& planner) {
  planner.give_argument(Home::kArgument, planner.integer(planner.operand(0)));
}

void constant(Planner& planner) {
  planner.give_argument(Home::kConstant, planner.integer(planner.operand(0)));
}

void input(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const Element wanted = Planner::element(planner.operand(1));
  const Name& name = Planner::name(planner.operand(2));
  const int64_t rank = planner.integer(planner.operand(3));
  check(x.rank() == rank, name.text, " must have ", rank, " axes");
  if (x.element == wanted) return planner.give(x);
  if (is_float(x.element) != is_float(wanted)) {
    refuse(Fault::kType, name.text, " has dtype ", name_of(x.element), ", but the model takes ",
           is_float(wanted) ? "floats" : "integers or bools", " there, such as ", name_of(wanted));
  }
  const Tensor& converted = planner.allocate(wanted, x.shape, order_of(x));
  if (is_integer(wanted)) {
    planner.add_task(convert_integers, {&x, &converted}, {0, &name});
  } else {
    planner.copy(x, converted);
  }
  planner.give(converted);
}

void size(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  planner.give_integer(x.shape[planner.axis(planner.operand(1), x.rank())]);
}

void require(Planner& planner) {
  check(planner.integer(planner.operand(0)) != 0, Planner::name(planner.operand(1)).text);
}

void output(Planner& planner) {
  const Tensor& x = planner.tensor(planner.operand(0));
  const Operand& strides = planner.operand(1);
  planner.add_output(x, planner.is_none(strides) ? dense_layout(x.dtype, x.shape, {})
                                                 : dense_with(x, planner.integers(strides)));
}

}  // namespace dnnact::program
