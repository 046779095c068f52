// linear's shape rule, and all of both passes but the three products.
#pragma once

#include "cache/plan.h"
#include "ops/product/epilogue.h"
#include "ops/product/fusion.h"

namespace dnnact::linear {

using namespace product;

// A request that makes sense.
struct Problem : Fusion {
  explicit Problem(Fusion&& fusion);

  Layout result;
  int64_t rows;
  int64_t columns;  // N
  int64_t depth;    // K
};

class LinearPlan : public Plan {
 public:
  LinearPlan(const Key& source, Problem&& problem);

  bool is_long(Pass /*pass*/) const final { return is_long_; }
  bool may_overwrite(Pass pass, int output, int input) const final;
  void run(const Arguments& arguments) const final;
  Extent extent(int result, int axis) const final;

 protected:
  // dz is the gradient of the activation's argument. Each hands its sums to the epilogue.
  virtual void forward(const Matrix& x, const View& weight, const Epilogue& epilogue) const = 0;
  virtual void backward_data(const Matrix& dz, const View& weight,
                             const Epilogue& epilogue) const = 0;
  // The transpose of `left` times `right`: of dz times x, or the other way round.
  virtual void backward_weights(const Matrix& left, const Matrix& right,
                                const Epilogue& epilogue) const = 0;
  // Whether backward_weights takes x first, and so gives the gradient's transpose.
  virtual bool gives_transposed_gradient() const { return false; }

  const DType compute_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;

 private:
  void run_forward(const Arguments& arguments, const View& out, const View* kept,
                   bool activates) const;
  void run_backward(const Arguments& arguments) const;

  const elementwise::FormulaInfo* const activation_;
  const elementwise::Reals reals_;
  const bool is_long_;
};

// One for each backend's folder.
std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem);

// Null if oneDNN can run the problem.
const char* why_not_onednn(const Problem& problem);

}  // namespace dnnact::linear
