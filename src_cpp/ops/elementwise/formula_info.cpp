#include "ops/elementwise/formula_info.h"

#include "ops/elementwise/formulas/list.h"

namespace dnnact::elementwise {
namespace {

using All = formulas::All<double>;

template <class F>
FormulaInfo describe() {
  FormulaInfo info{};
  info.row = formulas::kRowOf<F, All>;
  info.name = F::kSignature.name;
  info.input_names = {F::kInputNames[0]};
  if (F::kPairing == Pairing::kBroadcast || F::kPairing == Pairing::kAlongAxis)
    info.input_names.push_back(F::kInputNames[1]);
  for (const Parameter& parameter : F::kSignature.parameters) {
    if (parameter.name != nullptr) info.parameters.push_back(parameter);
  }
  if constexpr (F::kFusion != nullptr) {
    info.name = F::kFusion + (':' + info.name);
    if (F::kPairing == Pairing::kAlongAxis) info.parameters.push_back(formulas::kAxis);
  }
  info.pairing = F::kPairing;
  info.is_fused = F::kFusion != nullptr;
  info.is_variant = F::kIsVariant;
  info.copies = F::kCopies;
  info.flushes = F::kFlushes;
  info.is_cheap = F::kCheap;
  info.has_from_output = F::kFromOutput;
  info.reads = {F::kForX, F::kForY};
  info.fault = [](const Reals& p) { return formulas::bind<F>(p[0], p[1]).fault(); };
  info.output_is_ambiguous = [](const Reals& p) {
    return formulas::bind<F>(p[0], p[1]).output_is_ambiguous();
  };
  return info;
}

template <class... F>
std::vector<FormulaInfo> describe_all(formulas::List<F...> /*formulas*/) {
  std::vector<FormulaInfo> infos;
  static constexpr FormulaInfo (*kDescribers[])() = {describe<F>...};
  for (const auto each : kDescribers) infos.push_back(each());
  return infos;
}

}  // namespace

const std::vector<FormulaInfo>& all_formulas() {
  static const auto& infos = *new std::vector<FormulaInfo>(describe_all(All{}));
  return infos;
}

const FormulaInfo& identity() { return all_formulas()[formulas::kIdentityRow]; }

const FormulaInfo& addition() {
  return all_formulas()[formulas::kRowOf<formulas::Add<double>, All>];
}

}  // namespace dnnact::elementwise
