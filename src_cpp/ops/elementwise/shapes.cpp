#include "ops/elementwise/shapes.h"

#include "base/errors.h"

namespace dnnact::elementwise {
namespace {

DType result_dtype(const std::vector<InputSpec>& inputs) {
  if (inputs.size() == 1 || inputs[1].is_number) return inputs[0].dtype;
  return inputs[0].is_number ? inputs[1].dtype : promote(inputs[0].dtype, inputs[1].dtype);
}

// Where `inner` starts when it is laid on `outer` at `axis`.
int resolve_axis(int axis, const Dims& outer, const Dims& inner) {
  const int start = axis < 0 ? axis + outer.size() : axis;
  if (start < 0 || start > outer.size() - inner.size()) {
    refuse(Fault::kValue, "axis=", axis, " cannot place shape ", inner, " inside shape ", outer);
  }
  return start;
}

// Whether `shape`, starting at axis `start` of `domain`, broadcasts to it.
bool stretches_to(const Dims& shape, int start, const Dims& domain) {
  for (int i = 0; i < shape.size(); ++i) {
    if (start < 0 || (shape[i] != 1 && shape[i] != domain[start + i])) return false;
  }
  return true;
}

void take_domain(Placement& placement, const Request& request, int input) {
  placement.domain = request.inputs[input].shape;
  for (int i = 0; i < placement.domain.size(); ++i) placement.extents.push_back({input, i, 1});
}

void broadcast(Placement& placement, const Request& request, std::optional<int> axis) {
  const Dims& x = request.inputs[0].shape;
  const Dims& y = request.inputs[1].shape;
  const int lower = x.size() < y.size() ? 0 : 1;
  const Dims& inner = lower == 0 ? x : y;
  take_domain(placement, request, 1 - lower);
  Dims& domain = placement.domain;
  const int start = axis ? resolve_axis(*axis, domain, inner) : domain.size() - inner.size();
  placement.first_axis[lower] = start;
  for (int i = 0; i < inner.size(); ++i) {
    if (domain[start + i] != 1) continue;
    domain[start + i] = inner[i];
    placement.extents[start + i] = {lower, i, 1};
  }
  if (!stretches_to(inner, start, domain)) {
    refuse(Fault::kValue, request.op->inputs[0].name, " of shape ", x, " and ",
           request.op->inputs[1].name, " of shape ", y, " do not broadcast",
           axis ? " at axis=" + std::to_string(*axis) : "");
  }
}

void place_along_axis(Placement& placement, const Request& request, int axis) {
  const Dims& weight = request.inputs[1].shape;
  const Dims& domain = placement.domain;
  if (element_count(weight) == 1) return;
  const bool is_vector = weight.size() == 1;
  placement.first_axis[1] =
      is_vector ? resolve_axis(axis, domain, weight) : domain.size() - weight.size();
  if (!stretches_to(weight, placement.first_axis[1], domain)) {
    refuse(Fault::kValue, request.op->inputs[1].name, " of shape ", weight,
           is_vector ? " does not match axis=" + std::to_string(axis) + " of"
                     : " does not broadcast to",
           " x of shape ", domain);
  }
}

}  // namespace

Placement place_inputs(const Request& request, Pairing pairing, std::optional<int> axis) {
  const std::vector<InputSpec>& inputs = request.inputs;
  Placement placement;
  int leader = 0;
  if (pairing == Pairing::kBroadcast) {
    broadcast(placement, request, axis);
    if (element_count(inputs[1].shape) > element_count(inputs[0].shape)) leader = 1;
  } else {
    take_domain(placement, request, 0);
    if (pairing == Pairing::kAlongAxis) place_along_axis(placement, request, axis.value_or(0));
  }
  // The result follows the memory order of its larger input, or of the first among equals.
  Dims order = inputs[leader].order;
  for (int64_t& own : order) own += placement.first_axis[leader];
  placement.order = complete_order(placement.domain, order);
  placement.result = dense_layout(result_dtype(inputs), placement.domain, order);
  return placement;
}

Placement place_sum(const Request& request) {
  const InputSpec& x = request.inputs[0];
  const Dims& target = request.parameters[0];
  const int start = x.shape.size() - target.size();
  if (!stretches_to(target, start, x.shape)) {
    refuse(Fault::kValue, "shape ", target, " does not broadcast to x of shape ", x.shape);
  }
  Placement placement;
  placement.domain = x.shape;
  placement.order = complete_order(x.shape, x.order);
  placement.result_first_axis = start;
  Dims kept;
  for (const int64_t axis : x.order) {
    if (axis >= start && target[static_cast<int>(axis) - start] != 1) kept.push_back(axis - start);
  }
  placement.result = dense_layout(x.dtype, target, kept);
  for (int i = 0; i < target.size(); ++i) placement.extents.push_back({1, i, 1});
  return placement;
}

}  // namespace dnnact::elementwise
