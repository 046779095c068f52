#include "ops/linear/plan.h"

#include "ops/linear/cpu/multiply.h"
#include "ops/linear/cpu/strips.h"
#include "ops/linear/int8_plan.h"
#include "ops/product/packed_weight.h"
#include "runtime/isa.h"

namespace dnnact::linear {
namespace {

template <class Use>
void with_matrix(const View& weight, const Use& use) {
  const auto copy = weight.packed != nullptr ? weight.packed->in({}) : nullptr;
  use(as_matrix(copy ? copy->plain() : weight).value_or(Matrix{}));
}

class SimdPlan : public LinearPlan {
 public:
  SimdPlan(const Key& source, Problem&& problem)
      : LinearPlan(source, std::move(problem)),
        is_transposed_(!request.inputs[kWeight].order.empty()),
        has_strips_(request.inputs[kWeight].packing == Packing::kBFloat16 &&
                    compute_ == DType::kFloat32 && rows_ > 0 && columns_ > 0 && depth_ > 0) {}

  std::string implementation() const override {
    return std::string("simd:") + isa_name() +
           (has_strips_      ? ":bfloat16"
            : is_transposed_ ? ":outer"
                             : ":dot");
  }

 private:
  void forward(const Matrix& x, const View& weight, const Epilogue& epilogue) const override {
    if (has_strips_) return multiply_strips(x, *weight.packed, epilogue);
    with_matrix(weight, [&](const Matrix& w) { multiply(x, w, is_transposed_, epilogue); });
  }
  void backward_data(const Matrix& dz, const View& weight,
                     const Epilogue& epilogue) const override {
    with_matrix(weight,
                [&](const Matrix& w) { multiply(dz, w.transposed(), !is_transposed_, epilogue); });
  }
  void backward_weights(const Matrix& left, const Matrix& right,
                        const Epilogue& epilogue) const override {
    multiply(left.transposed(), right.transposed(), true, epilogue);
  }
  bool gives_transposed_gradient() const override { return is_transposed_; }

  const bool is_transposed_;  // the weight lies as (K, N)
  const bool has_strips_;
};

}  // namespace

std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem) {
  if (problem.packing() == Packing::kInt8) return simd_int8_plan(key, std::move(problem));
  return std::make_unique<SimdPlan>(key, std::move(problem));
}

}  // namespace dnnact::linear
