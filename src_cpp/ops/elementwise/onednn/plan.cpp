#include <tuple>

#include "base/errors.h"
#include "cache/shared_code.h"
#include "onednn/engine.h"
#include "onednn/library.h"
#include "ops/elementwise/cpu/plan.h"
#include "ops/elementwise/onednn/primitives.h"

namespace dnnact::elementwise {
namespace {

// Every pass of one formula with one set of parameters, shared by the plans of all shapes.
class SharedPrimitives : public Code {
 public:
  using Name = std::tuple<const FormulaInfo*, Reals>;
  explicit SharedPrimitives(const Name& name)
      : formula_(*std::get<0>(name)), reals_(std::get<1>(name)) {}

  const Primitives* find(Pass pass) const { return ready_[static_cast<int>(pass)]; }

  void compile(Pass pass) const {
    const int index = static_cast<int>(pass);
    onednn::compile([&] {
      if (owned_[index]) return;
      owned_[index] = std::make_unique<Primitives>(formula_, reals_, pass, owned_[0].get());
      bytes += owned_[index]->count() * onednn::kBytesPerPrimitive;
      ready_[index] = owned_[index].get();
    });
  }

 private:
  const FormulaInfo& formula_;
  const Reals reals_;
  mutable std::unique_ptr<Primitives> owned_[kPassCount];
  mutable std::atomic<const Primitives*> ready_[kPassCount] = {};
};

class OneDnnPlan : public CpuPlan {
 public:
  OneDnnPlan(const Key& source, Problem&& problem) : CpuPlan(source, std::move(problem)) {
    if (compute_ == DType::kFloat64) refuse(Fault::kUnsupported, onednn::kNoFloat64);
    if (find_recipe(formula_, reals_, Pass::kForward).family == Recipe::Family::kNone) {
      const bool seeded = formula_.pairing == Pairing::kRandom;
      refuse(Fault::kUnsupported, "oneDNN has no primitive for ", seeded ? "seeded " : "",
             request.op->name);
    }
    backend = Backend::kOneDnn;
    const auto shared = find_or_make<SharedPrimitives>(SharedPrimitives::Name{&formula_, reals_});
    primitives_ = shared.get();
    code.push_back(shared);
  }

  bool is_compiled(Pass pass) const override { return primitives_->find(pass) != nullptr; }
  void compile(Pass pass) const override { primitives_->compile(pass); }
  std::string implementation() const override {
    return primitives_->find(Pass::kForward)->implementation();
  }

 private:
  const TileEngine* engine(Pass pass) const override { return primitives_->find(pass); }

  const SharedPrimitives* primitives_;
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  return std::make_unique<OneDnnPlan>(key, std::move(problem));
}

const char* why_not_onednn(const Problem& problem) {
  if (problem.compute() == DType::kFloat64) return onednn::kNoFloat64;
  const Recipe recipe = find_recipe(*problem.formula, problem.reals, Pass::kForward);
  if (recipe.family == Recipe::Family::kNone) return "oneDNN has no fast code for it";
  if (recipe.loses_tail) return "more accurate than oneDNN for results near zero";
  if (recipe.needs_checks()) return "faster than oneDNN, whose results need checking";
  return "at least as fast as oneDNN";
}

}  // namespace dnnact::elementwise
