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
  bool is_long(Pass pass) const override { return is_long_[static_cast<int>(pass)]; }
  bool may_overwrite(Pass pass, int output, int input) const override;
  void run(const Arguments& arguments) const override;
  Extent extent(int /*result*/, int axis) const override {
    return {{placement_.extents[axis]}, 0, 1};
  }
  std::map<std::string, Dims> facts() const override;

 protected:
  virtual void execute(const Job& job, cuda::Stream* stream) const = 0;
  // Whether a wanted output depends on an input's values.
  bool is_read(const Arguments& arguments, int input) const {
    if (arguments.pass != Pass::kBackward) return true;
    for (int i = 0; i < arguments.outputs.size(); ++i) {
      if (arguments.outputs[i] != nullptr && (formula_.reads[i] & (1 << input)) != 0) return true;
    }
    return false;
  }

  const FormulaInfo& formula_;
  const DType compute_;
  const Reals reals_;  // rounded to `compute_`
  const Placement placement_;
  const int64_t count_;

 private:
  void run_job(const Arguments& arguments) const;

  const double first_as_given_;
  bool is_long_[kPassCount];
};

// One for each backend's folder.
std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem);
std::unique_ptr<Plan> cuda_plan(const Key& key, Problem&& problem);

// Why `auto` leaves a problem to dnnact's own kernels.
const char* why_not_onednn(const Problem& problem);

}  // namespace dnnact::elementwise
