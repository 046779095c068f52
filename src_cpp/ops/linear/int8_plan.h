// What both backends do with an int8 weight. They differ only in how they get the integer sums, so
// their results have the same bits.
#pragma once

#include "ops/linear/plan.h"
#include "ops/quantized/weight.h"

namespace dnnact::linear {

class Int8Plan : public LinearPlan {
 public:
  using LinearPlan::LinearPlan;
  void check(Pass pass) const final;

 protected:
  int64_t useful_threads() const;

 private:
  void backward_data(const Matrix& /*dz*/, const View& /*weight*/,
                     const Epilogue& /*epilogue*/) const final {
    check(Pass::kBackward);
  }
  void backward_weights(const Matrix& /*left*/, const Matrix& /*right*/,
                        const Epilogue& /*epilogue*/) const final {
    check(Pass::kBackward);
  }
};

// Takes a block of int32 sums to the result. `sums` is described as float32, and starts at this row
// and column of the product.
class Int8Ending {
 public:
  Int8Ending(const quantized::QuantizedWeight& weight, const Epilogue& epilogue);

  // For the kernels. If it can, it does all of the epilogue's work.
  quantized::Scaling scaling(const Matrix& sums, int64_t row, int64_t column) const;
  // Once all of them are scaled.
  void finish(const Matrix& sums, int64_t row, int64_t column) const;

 private:
  const quantized::QuantizedWeight& weight_;
  const Epilogue& epilogue_;
  const bool is_fused_;
};

// For each backend's own function to call.
std::unique_ptr<Plan> simd_int8_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> onednn_int8_plan(const Key& key, Problem&& problem);

}  // namespace dnnact::linear
