#include "ops/elementwise/plan.h"

#include <cmath>

#include "base/errors.h"
#include "ops/elementwise/copy.h"
#include "ops/elementwise/cpu/schedule.h"
#include "ops/elementwise/formulas/random.h"

namespace dnnact::elementwise {

Reals checked_reals(const FormulaInfo& formula, const Reals& given, DType compute) {
  Reals reals = given;
  size_t count = 0;
  for (const Parameter& parameter : formula.parameters) {
    if (!parameter.is_real()) continue;
    double& value = reals[count];
    if (compute == DType::kFloat32) value = static_cast<float>(value);
    if (std::isnan(value) || (std::isinf(value) && parameter.kind == ParameterKind::kReal)) {
      refuse(Fault::kValue, parameter.name, " must be a finite ", name_of(compute), ", got ",
             given[count]);
    }
    ++count;
  }
  for (const Reals& candidate : {given, reals}) {
    const char* fault = formula.fault(candidate);
    if (fault == nullptr) continue;
    if (count == 1) refuse(Fault::kValue, fault, ", got ", given[0]);
    refuse(Fault::kValue, fault, ", got ", given[0], " and ", given[1]);
  }
  return reals;
}

ElementwisePlan::ElementwisePlan(const Key& source, Problem&& problem)
    : Plan(source, std::move(problem.request)),
      formula_(*problem.formula),
      compute_(problem.compute()),
      reals_(checked_reals(formula_, problem.reals, compute_)),
      placement_(problem.placement),
      count_(element_count(placement_.domain)),
      first_as_given_(problem.reals[0]) {
  for (int pass = 0; pass < kPassCount; ++pass)
    is_long_[pass] = useful_threads(formula_, static_cast<Pass>(pass), compute_, count_) > 1;
  results = {placement_.result};
  for (const InputSpec& input : request.inputs) {
    const DType dtype = input.is_number ? placement_.result.dtype : input.dtype;
    gradients.push_back(dense_layout(dtype, input.shape, input.order));
  }
}

void ElementwisePlan::check(Pass pass) const {
  if (pass == Pass::kFromOutput && formula_.output_is_ambiguous(reals_)) {
    refuse(Fault::kValue, "from_output is ambiguous with a negative ", formula_.parameters[0].name,
           ", got ", first_as_given_, "; pass the input");
  }
}

// An element is written after it has been read, unless the input is read for other elements too.
bool ElementwisePlan::may_overwrite(Pass /*pass*/, int /*output*/, int input) const {
  return input == kIncomingInput || request.inputs[input].shape == placement_.domain;
}

std::map<std::string, Dims> ElementwisePlan::facts() const {
  return {{"first_axes", {placement_.first_axis[0], placement_.first_axis[1]}}};
}

void ElementwisePlan::run(const Arguments& arguments) const {
  if (count_ > 0) return run_job(arguments);
  for (const View* sum_of_nothing : arguments.outputs) {
    if (sum_of_nothing != nullptr && !arguments.accumulate)
      fill_with_zeros(*sum_of_nothing, request.device == kHost ? nullptr : arguments.stream);
  }
}

void ElementwisePlan::run_job(const Arguments& arguments) const {
  const bool forward = arguments.pass == Pass::kForward;
  Bindings bindings;
  bindings[kIncoming] = {arguments.incoming};
  for (int i = 0; i < arguments.outputs.size(); ++i) {
    bindings[kOutX + i] = {arguments.outputs[i],
                           forward ? placement_.result_first_axis : placement_.first_axis[i]};
  }
  for (int i = 0; i < arguments.inputs.size(); ++i) {
    if (is_read(arguments, i)) bindings[kInX + i] = {arguments.inputs[i], placement_.first_axis[i]};
  }

  Job job(formula_, arguments.pass, compute_);
  job.reals = reals_;
  job.accumulate = arguments.accumulate;
  std::optional<View> counter;
  if (formula_.pairing == Pairing::kRandom) {
    counter = View{dense_layout(DType::kFloat32, placement_.domain, {})};
    for (int64_t& stride : counter->strides) stride /= size_of(DType::kFloat32);
    bindings[kInY] = {&*counter, 0, true};
    job.random_key = formulas::random_key(arguments.seed);
  }
  bind_operands(job, placement_.domain, placement_.order, bindings);
  execute(job, arguments.stream);
}

}  // namespace dnnact::elementwise
