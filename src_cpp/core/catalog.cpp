#include "core/catalog.h"

namespace dnnact {
namespace {

template <class F>
void append(std::vector<Operation>& operations) {
  Operation op{};
  op.id = static_cast<int>(operations.size());
  op.name = F::kSignature.name;
  if constexpr (F::kFusion != nullptr) {
    op.is_fused = true;
    op.name = F::kFusion + (':' + op.name);
  }
  op.is_variant = !operations.empty() && operations.back().name == op.name;
  op.pairing = F::kPairing;
  op.flushes = F::kFlushes;
  op.is_cheap = F::kCheap;
  op.has_from_output = F::kFromOutput;
  op.reads = {F::kForX, F::kForY};
  for (const ops::Parameter& parameter : F::kSignature.parameters) {
    if (parameter.name != nullptr) op.parameters.push_back(parameter);
  }
  if (op.is_fused && op.pairing == Pairing::kAlongAxis)
    op.parameters.push_back(ops::kAxisParameter);
  op.fault = [](const Reals& p) { return ops::bind<F>(p[0], p[1]).fault(); };
  op.output_is_ambiguous = [](const Reals& p) {
    return ops::bind<F>(p[0], p[1]).output_is_ambiguous();
  };
  operations.push_back(op);
}

template <class... Formulas>
std::vector<Operation> describe(ops::List<Formulas...> /*formulas*/) {
  std::vector<Operation> operations;
  (append<Formulas>(operations), ...);
  return operations;
}

}  // namespace

const char* Operation::input_name(int index) const {
  if (pairing == Pairing::kBroadcast && is_fused) return index == 0 ? "gate" : "up";
  if (index == 0) return "x";
  if (pairing == Pairing::kBroadcast) return "y";
  return is_fused ? "bias" : "weight";
}

const std::vector<Operation>& catalog() {
  // Like every global here it is never destroyed: daemon threads may compute during exit.
  static const auto& operations = *new std::vector<Operation>(describe(ops::Operations<double>{}));
  return operations;
}

}  // namespace dnnact
