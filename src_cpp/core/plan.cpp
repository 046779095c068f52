#include "core/plan.h"

#include <algorithm>
#include <cmath>

#include "core/errors.h"

namespace dnnact {
namespace {

DType result_dtype(const Key& key) {
  const InputKey& x = key.inputs[0];
  const InputKey& y = key.inputs[1];
  if (key.op->input_count() == 1 || y.weak) return x.dtype;
  return x.weak ? y.dtype : promote(x.dtype, y.dtype);
}

Reals checked_reals(const Key& key, DType compute) {
  Reals reals = key.reals;
  size_t next = 0;
  for (const ops::Parameter& parameter : key.op->parameters) {
    const bool is_bound = parameter.kind == ParameterKind::kLowerBound ||
                          parameter.kind == ParameterKind::kUpperBound;
    if (parameter.kind != ParameterKind::kReal && !is_bound) continue;
    const double given = key.reals[next];
    double& value = reals[next++];
    if (compute == DType::kFloat32) value = static_cast<float>(given);
    if (std::isnan(value) || (std::isinf(value) && !is_bound)) {
      refuse(Fault::kValue, parameter.name, " must be a finite ", name_of(compute), ", got ",
             given);
    }
  }
  for (const Reals& candidate : {key.reals, reals}) {
    const char* fault = key.op->fault(candidate);
    if (fault == nullptr) continue;
    if (next == 1) refuse(Fault::kValue, fault, ", got ", key.reals[0]);
    refuse(Fault::kValue, fault, ", got ", key.reals[0], " and ", key.reals[1]);
  }
  return reals;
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

void place_broadcast(Plan& plan) {
  const Key& key = plan.key;
  const int lower = key.inputs[0].shape.size() < key.inputs[1].shape.size() ? 0 : 1;
  const Dims& inner = key.inputs[lower].shape;
  const Dims& outer = key.inputs[1 - lower].shape;
  const int start =
      key.axis == kNoAxis ? outer.size() - inner.size() : resolve_axis(key.axis, outer, inner);
  plan.first_axis[lower] = start;
  plan.domain = outer;
  for (int i = 0; i < inner.size(); ++i) {
    if (outer[start + i] == 1) plan.domain[start + i] = inner[i];
  }
  if (!stretches_to(inner, start, plan.domain)) {
    refuse(Fault::kValue, key.op->input_name(0), " of shape ", key.inputs[0].shape, " and ",
           key.op->input_name(1), " of shape ", key.inputs[1].shape, " do not broadcast",
           key.axis == kNoAxis ? "" : " at axis=" + std::to_string(key.axis));
  }
}

void place_along_axis(Plan& plan) {
  const Key& key = plan.key;
  const Dims& weight = key.inputs[1].shape;
  if (element_count(weight) == 1) return;
  const bool is_vector = weight.size() == 1;
  plan.first_axis[1] =
      is_vector ? resolve_axis(key.axis, plan.domain, weight) : plan.domain.size() - weight.size();
  if (!stretches_to(weight, plan.first_axis[1], plan.domain)) {
    refuse(Fault::kValue, key.op->input_name(1), " of shape ", weight,
           is_vector ? " does not match axis=" + std::to_string(key.axis) + " of"
                     : " does not broadcast to",
           " x of shape ", plan.domain);
  }
}

void place_sum(Plan& plan) {
  const Dims& target = plan.key.inputs[1].shape;
  plan.first_axis[1] = plan.domain.size() - target.size();
  if (!stretches_to(target, plan.first_axis[1], plan.domain)) {
    refuse(Fault::kValue, "shape ", target, " does not broadcast to x of shape ", plan.domain);
  }
}

// The result follows the memory order of its larger input, or of the first among equals.
Dims domain_order(const Plan& plan) {
  const InputKey* inputs = plan.key.inputs;
  const bool second_leads = plan.key.op->pairing == Pairing::kBroadcast &&
                            element_count(inputs[1].shape) > element_count(inputs[0].shape);
  const int leader = second_leads ? 1 : 0;
  Dims order = inputs[leader].order;
  for (int64_t& axis : order) axis += plan.first_axis[leader];
  return order;
}

// `order`, for the axes that a sum keeps.
Dims summed_order(const Dims& order, const Dims& target, int start) {
  Dims kept;
  for (const int64_t axis : order) {
    if (axis >= start && target[static_cast<int>(axis) - start] != 1) kept.push_back(axis - start);
  }
  return kept;
}

}  // namespace

Plan::Plan(const Key& source)
    : key(source),
      compute(compute_type(result_dtype(source))),
      reals(checked_reals(source, compute)),
      domain(source.inputs[0].shape) {
  const Operation& op = *key.op;
  if (op.pairing == Pairing::kBroadcast) place_broadcast(*this);
  if (op.pairing == Pairing::kAlongAxis) place_along_axis(*this);
  if (op.is_sum()) place_sum(*this);
  count = element_count(domain);

  const DType dtype = result_dtype(key);
  const Dims order = domain_order(*this);
  axes = complete_order(domain, order);
  const Dims& target = key.inputs[1].shape;
  result = op.is_sum() ? dense_layout(dtype, target, summed_order(order, target, first_axis[1]))
                       : dense_layout(dtype, domain, order);
  for (int i = 0; i < op.input_count(); ++i) {
    const InputKey& input = key.inputs[i];
    gradients[i] = dense_layout(input.weak ? dtype : input.dtype, input.shape, input.order);
  }
}

}  // namespace dnnact
