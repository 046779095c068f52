// What the family's plans share: they turn a call into a job, which each backend runs its own way.
#pragma once

#include "ops/elementwise/job.h"
#include "ops/elementwise/shapes.h"

namespace dnnact::elementwise {

// A request that makes sense.
struct Problem {
  Request request;
  const FormulaInfo* formula;
  Placement placement;
  Reals reals;  // as given

  DType compute() const { return compute_type(placement.result.dtype); }
};

// Rounds a formula's real parameters to the compute type, and refuses senseless ones.
Reals checked_reals(const FormulaInfo& formula, const Reals& given, DType compute);

class ElementwisePlan : public Plan {
 public:
  ElementwisePlan(const Key& source, Problem&& problem);

  void check(Pass pass) const override;
  bool is_long(Pass pass) const override;
  bool may_overwrite(Pass pass, int output, const View& input) const override;
  void run(const Arguments& arguments) const final;
  Extent extent(int /*result*/, int axis) const override { return placement_.extents[axis]; }
  std::map<std::string, Dims> facts() const override;

 protected:
  virtual void execute(const Job& job, cuda::Stream* stream) const = 0;

  const FormulaInfo& formula_;
  const DType compute_;
  const Reals reals_;  // rounded to `compute_`

 private:
  void run_job(const Arguments& arguments) const;

  const Placement placement_;
  const double first_as_given_;
  const int64_t count_;
};

// One for each backend's folder.
std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> cuda_plan(const Key& key, Problem&& problem);

// Why `auto` leaves a problem to dnnact's own kernels.
const char* why_not_onednn(const Problem& problem);

}  // namespace dnnact::elementwise
