// The family's plans on the CPU.
#pragma once

#include "ops/elementwise/cpu/flat.h"
#include "ops/elementwise/plan.h"

namespace dnnact::elementwise {

class CpuPlan : public ElementwisePlan {
 public:
  CpuPlan(const Key& source, Problem&& problem);

  void run(const Arguments& arguments) const final;
  std::string implementation() const override;

 private:
  // Null for dnnact's own kernels.
  virtual const TileEngine* engine(Pass /*pass*/) const { return nullptr; }
  void execute(const Job& job, cuda::Stream* stream) const final;
  bool run_as_one_tile(const Arguments& arguments) const;

  const bool flushes_;
  // Whether every array, if it is dense, has its elements in the result's order.
  bool in_step_;
};

}  // namespace dnnact::elementwise
