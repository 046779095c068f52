#include "ops/elementwise/operations.h"

#include "base/errors.h"
#include "ops/elementwise/plan.h"

namespace dnnact::elementwise {
namespace {

std::unique_ptr<Plan> route(const Key& key, Problem&& problem) {
  const Backend backend = problem.request.backend;
  const int device = problem.request.device;
  if (backend == Backend::kCuda || (backend == Backend::kAuto && device != kHost))
    return cuda_plan(key, std::move(problem));
  if (device != kHost) {
    refuse(Fault::kUnsupported, "backend '", name_of(backend),
           "' runs on the CPU, but the arrays are on cuda:", device);
  }
  return (backend == Backend::kOneDnn ? onednn_plan : simd_plan)(key, std::move(problem));
}

struct ApplyFormula {
  Variants variants;

  std::unique_ptr<Plan> operator()(const Key& key, const Features& /*features*/) const {
    Request request = key.unpack();
    const Choice choice = choose(variants, request);
    const Placement placement = place_inputs(request, choice.formula->pairing, choice.axis);
    return route(key, {std::move(request), choice.formula, placement, choice.reals});
  }
};

Variants variants_of(const FormulaInfo& formula) {
  Variants variants{&formula};
  for (const FormulaInfo& other : all_formulas()) {
    if (other.is_variant && other.name == formula.name) variants.push_back(&other);
  }
  return variants;
}

struct SumToShape {
  std::unique_ptr<Plan> operator()(const Key& key, const Features& /*features*/) const {
    Problem problem{key.unpack(), &identity(), {}, {}};
    problem.placement = place_sum(problem.request);
    return route(key, std::move(problem));
  }
};

Operation define(const FormulaInfo& formula) {
  Operation op{formula.name,
               {},
               formula.parameters,
               formula.input_count() == 2 ? "dz" : "dy",
               formula.has_from_output,
               {}};
  for (int i = 0; i < formula.input_count(); ++i) {
    const unsigned readers = (formula.reads[0] >> i & 1) | (formula.reads[1] >> i & 1) << 1;
    op.inputs.push_back({formula.input_names[i], readers != 0, Operation::Input::kArray, readers});
  }
  op.plan = ApplyFormula{variants_of(formula)};
  return op;
}

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  operations.push_back({"sum_to_shape",
                        {{"x", false}},
                        {{"shape", ParameterKind::kShape}},
                        nullptr,
                        false,
                        SumToShape{}});
  for (const FormulaInfo& formula : all_formulas()) {
    if (!formula.is_variant && !formula.copies) operations.push_back(define(formula));
  }
}

Variants formulas_of(const Operation& op) {
  if (const auto* apply = op.plan.target<ApplyFormula>()) return apply->variants;
  if (op.plan.target<SumToShape>() != nullptr) return {&identity()};
  return {};
}

std::vector<Variants> biased_activations() {
  std::vector<Variants> all;
  for (const FormulaInfo& formula : all_formulas()) {
    if (formula.is_fused && formula.pairing == Pairing::kAlongAxis && !formula.is_variant)
      all.push_back(variants_of(formula));
  }
  return all;
}

Choice choose(const Variants& variants, const Request& request) {
  Choice choice;
  if (variants.empty()) return choice;
  choice.formula = variants.front();
  double* real = choice.reals.data();
  for (size_t i = 0; i < request.parameters.size(); ++i) {
    const Parameter& parameter = request.op->parameters[i];
    const Value& value = request.parameters[i];
    if (value.empty()) continue;
    if (parameter.is_real()) {
      *real++ = real_of(value);
    } else if (parameter.is_axis()) {
      choice.axis = static_cast<int>(value[0]);
    } else if (parameter.kind == ParameterKind::kSeed ||
               (parameter.kind == ParameterKind::kChoice && value[0] != 0)) {
      choice.formula = variants.back();
    }
  }
  return choice;
}

}  // namespace dnnact::elementwise
