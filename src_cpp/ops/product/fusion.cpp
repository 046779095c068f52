#include "ops/product/fusion.h"

#include "base/errors.h"
#include "ops/elementwise/operations.h"
#include "ops/elementwise/plan.h"
#include "ops/product/packed_weight.h"

namespace dnnact::product {
namespace {

Fusion checked(Request request, const Features& features, const elementwise::Variants& activation) {
  if (request.backend == Backend::kCuda || request.device != kHost)
    refuse(Fault::kUnsupported, "it runs on the CPU only, for now");
  const InputSpec& weight = request.inputs[kWeight];
  check_packing(weight.packing, weight.dtype, weight.shape);
  DType dtype = request.inputs[kX].dtype;
  if (weight.packing > Packing::kExact && dtype == DType::kFloat64) {
    refuse(Fault::kType, "x is float64, but the weight is packed as ", name_of(weight.packing),
           "; convert x to float32");
  }
  for (const InputSpec& input : request.inputs)
    dtype = input.is_present ? promote(dtype, input.dtype) : dtype;
  const DType compute = compute_type(dtype);
  dtype = request.result_dtype.value_or(dtype);
  elementwise::Choice choice = elementwise::choose(activation, request);
  if (choice.formula != nullptr)
    choice.reals = elementwise::checked_reals(*choice.formula, choice.reals, compute);
  return {std::move(request), choice.formula, choice.reals, dtype, compute, features};
}

Operation define(const std::string& name, const elementwise::Variants& activation,
                 const std::vector<Parameter>& own, Planner plan) {
  Operation op;
  op.name = name;
  op.inputs = {{"x", true, Operation::Input::kArray, 1U << kWeight},
               {"weight", true, Operation::Input::kPackable, 1U << kX},
               {"bias", false, Operation::Input::kOptional, 0},
               {"residual", false, Operation::Input::kOptional, 0}};
  op.incoming = "dy";
  if (!activation.empty()) {
    const elementwise::FormulaInfo& formula = *activation.front();
    op.name += formula.name.substr(formula.name.find(':'));
    for (const Parameter& parameter : formula.parameters) {
      if (!parameter.is_axis()) op.parameters.push_back(parameter);
    }
    // Unless forward has kept the activation's argument, backward computes it again.
    op.kept = 1;
    op.inputs[kBias].read_by_backward = op.inputs[kResidual].read_by_backward = true;
  }
  op.parameters.insert(op.parameters.end(), own.begin(), own.end());
  op.plan = [activation, plan](const Key& key, const Features& features) {
    return plan(key, checked(key.unpack(), features, activation));
  };
  return op;
}

}  // namespace

void Fusion::check_addends(const Dims& shape) const {
  const std::vector<InputSpec>& inputs = request.inputs;
  const Dims& weight = inputs[kWeight].shape;
  if (inputs[kBias].is_present && inputs[kBias].shape != Dims{weight[0]}) {
    refuse(Fault::kValue, "bias has shape ", inputs[kBias].shape, ", but weight of shape ", weight,
           " needs ", Dims{weight[0]});
  }
  if (inputs[kResidual].is_present && inputs[kResidual].shape != shape) {
    refuse(Fault::kValue, "residual has shape ", inputs[kResidual].shape,
           ", but the result has shape ", shape);
  }
}

bool Fusion::multiplies_bfloat16() const {
  const InputSpec& weight = request.inputs[kWeight];
  const bool are_both =
      request.inputs[kX].dtype == DType::kBFloat16 && weight.dtype == DType::kBFloat16;
  return features.bfloat16 && (are_both || weight.packing == Packing::kBFloat16);
}

void add_fusions(std::vector<Operation>& operations, const std::string& name,
                 const std::vector<Parameter>& own, Planner plan) {
  operations.push_back(define(name, {}, own, plan));
  for (const elementwise::Variants& activation : elementwise::biased_activations())
    operations.push_back(define(name, activation, own, plan));
}

}  // namespace dnnact::product
