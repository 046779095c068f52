// The instructions that take any dtype: masks, positions, tables, and arithmetic on sizes.
#include <numeric>

#include "ops/general/indexing.h"
#include "ops/general/runs.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

using Views = std::vector<TypedView>;

Tensor& number_of(Planner& planner, const Operand& operand) {
  return planner.is_real(operand) ? planner.number(planner.real(operand))
                                  : planner.number(planner.integer(operand));
}

// Of sizes, which are known now.
void compute_number(Planner& planner, const general::Function& function,
                    const std::vector<Operand>& operands, Element element) {
  int64_t integers[general::kMostOperands] = {};
  double reals[general::kMostOperands] = {};
  bool has_reals = function.on_integers == nullptr;
  for (size_t i = 0; i < operands.size(); ++i) {
    reals[i] = planner.real(operands[i]);
    has_reals = has_reals || planner.is_real(operands[i]);
    if (!has_reals) integers[i] = planner.integer(operands[i]);
  }
  if (has_reals) {
    check(function.on_reals != nullptr, function.name, " takes only integers");
    function.on_reals(reals, reals + 1, reals + 2, 1);
    integers[0] = general::truncated(reals[0]);
  } else {
    function.on_integers(integers, integers + 1, integers + 2, 1);
    reals[0] = static_cast<double>(integers[0]);
  }
  is_float(element) ? planner.give_real(reals[0]) : planner.give_integer(integers[0]);
}

const Tensor& indices_of(const Planner& planner, const Operand& operand) {
  const Tensor& indices = planner.tensor(operand);
  check(is_integer(indices.element), "indices must be integers");
  return indices;
}

// The views are the table, the indices of its first axes, and the result.
void index_kernel(const Views& views, const Option& option) {
  const TypedView& table = views.front();
  const int indexed = static_cast<int>(views.size()) - 2;
  const Dims& positions = views[1].shape;
  general::Lookup lookup{table, views.back(), {}, size_of(table.element), option.integer != 0};
  for (int axis = 0; axis < indexed; ++axis)
    lookup.axes.push_back({views[1 + axis], table.shape[axis], table.strides[axis]});
  for (int axis = indexed; axis < table.shape.size(); ++axis)
    lookup.item_bytes *= table.shape[axis];
  lookup.table.shape = lookup.out.shape = positions;
  lookup.table.strides.assign(positions.size(), 0);
  const Dims& strides = views.back().strides;
  lookup.out.strides.assign(strides.begin(), strides.begin() + positions.size());
  general::look_up(lookup);
}

// The views are the table, the indices along the option's axis, and the result.
void gather_kernel(const Views& views, const Option& option) {
  const auto axis = static_cast<int>(option.integer);
  const TypedView& table = views[0];
  general::Lookup lookup{table, views[2], {}, size_of(table.element), false};
  lookup.axes.push_back({views[1], table.shape[axis], table.strides[axis]});
  lookup.table.shape = views[1].shape;
  lookup.table.strides[axis] = 0;
  general::look_up(lookup);
}

}  // namespace

void number(Planner& planner) {
  const Tensor& wide = number_of(planner, planner.operand(0));
  const Element element = Planner::element(planner.operand(1));
  if (element == wide.element) return planner.give(wide);
  const Tensor& result = planner.allocate(element, Dims{});
  planner.copy(wide, result);
  planner.give(result);
}

void arange(Planner& planner) {
  const Tensor& result = planner.allocate(Element::kInt64, {planner.integer(planner.operand(0))});
  const Kernel kernel = [](const Views& views, const Option& /*option*/) {
    auto* values = reinterpret_cast<int64_t*>(views[0].data);
    std::iota(values, values + views[0].shape[0], int64_t{0});
  };
  planner.add_task(kernel, {&result});
  planner.give(result);
}

void compute(Planner& planner) {
  const general::Function* function = Planner::name(planner.operand(0)).function;
  const std::vector<Operand>& operands = Planner::list(planner.operand(1));
  const Element element = Planner::element(planner.operand(2));
  if (function == nullptr || operands.size() != static_cast<size_t>(function->operands))
    refuse(Fault::kValue, "a function is unknown, or has another number of operands");
  const auto is_tensor = [&planner](const Operand& own) { return planner.is_tensor(own); };
  if (std::none_of(operands.begin(), operands.end(), is_tensor))
    return compute_number(planner, *function, operands, element);

  Tensors tensors;
  Dims shape;
  for (const Operand& own : operands) {
    tensors.push_back(is_tensor(own) ? &planner.tensor(own) : &number_of(planner, own));
    shape = common_shape(shape, tensors.back()->shape);
  }
  // Along an axis that all operands only repeat, so does the result.
  Dims distinct(shape.size(), 1);
  Dims order;
  for (const Tensor*& tensor : tensors) {
    if (tensor->shape == shape && order.empty()) order = order_of(*tensor);
    tensor = &planner.broadcast(*tensor, shape);
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (tensor->strides[axis] != 0 || shape[axis] == 0) distinct[axis] = shape[axis];
    }
  }
  for (const Tensor*& tensor : tensors) {
    Tensor& part = planner.alias(*tensor);
    part.shape = distinct;
    tensor = &part;
  }
  tensors.push_back(&planner.allocate(element, distinct, distinct == shape ? order : Dims{}));
  const Kernel kernel = [](const Views& views, const Option& option) {
    general::apply(*static_cast<const general::Function*>(option.pointer), views);
  };
  planner.add_task(kernel, tensors, {0, function});
  planner.give(planner.broadcast(*tensors.back(), shape));
}

void reduce(Planner& planner) {
  using general::Reduction;
  const std::optional<Reduction> reduction = Planner::name(planner.operand(0)).reduction;
  const Tensor& x = planner.tensor(planner.operand(1));
  if (!reduction || x.rank() == 0) refuse(Fault::kValue, "a reduction is unknown, or has no axis");
  const bool is_running = reduction == Reduction::kRunningSum;
  const bool may_be_empty =
      is_running || reduction == Reduction::kSum || reduction == Reduction::kProduct;
  check(may_be_empty || x.shape.back() > 0, "an empty axis has no largest or smallest value");
  Dims shape = x.shape;
  if (!is_running) shape.back() = 1;
  const Tensor& result = planner.allocate(Planner::element(planner.operand(2)), shape);
  const Kernel kernel = [](const Views& views, const Option& option) {
    general::reduce(static_cast<Reduction>(option.integer), views[0], views[1]);
  };
  planner.add_task(kernel, {&x, &result}, {static_cast<int64_t>(*reduction)});
  planner.give(result);
}

void index(Planner& planner) {
  const Tensor* table = &planner.tensor(planner.operand(0));
  const std::vector<Operand>& all = Planner::list(planner.operand(1));
  check(!all.empty() && all.size() <= static_cast<size_t>(table->rank()), "shape ", table->shape,
        " cannot take ", all.size(), " indices");
  const int indexed = static_cast<int>(all.size());
  // An item is copied as one piece.
  Layout item{table->dtype, {}, {}};
  item.shape.assign(table->shape.begin() + indexed, table->shape.end());
  item.strides.assign(table->strides.begin() + indexed, table->strides.end());
  if (!lies_like(item, dense_layout(item.dtype, item.shape, {}))) {
    const Tensor& dense = planner.allocate(table->element, table->shape);
    planner.copy(*table, dense);
    table = &dense;
  }
  Dims shape;
  for (const Operand& own : all) shape = common_shape(shape, indices_of(planner, own).shape);
  Tensors tensors{table};
  for (const Operand& own : all) tensors.push_back(&planner.broadcast(planner.tensor(own), shape));
  for (const int64_t size : item.shape) shape.push_back(size);
  tensors.push_back(&planner.allocate(table->element, shape));
  planner.add_task(index_kernel, tensors, {planner.integer(planner.operand(2))});
  planner.give(*tensors.back());
}

void gather(Planner& planner) {
  const Tensor& table = planner.tensor(planner.operand(0));
  const int axis = planner.axis(planner.operand(1), table.rank());
  const Tensor& indices = indices_of(planner, planner.operand(2));
  bool fits = indices.rank() == table.rank();
  for (int i = 0; fits && i < table.rank(); ++i)
    fits = i == axis || indices.shape[i] <= table.shape[i];
  check(fits, "indices of shape ", indices.shape, " do not fit shape ", table.shape);
  const Tensor& result = planner.allocate(table.element, indices.shape);
  planner.add_task(gather_kernel, {&table, &indices, &result}, {axis});
  planner.give(result);
}

}  // namespace dnnact::program
