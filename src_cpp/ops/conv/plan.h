// What the plans of all backends share.
#pragma once

#include "ops/conv/ending.h"
#include "ops/conv/problem.h"

namespace dnnact::conv {

class ConvPlan : public Plan {
 public:
  ConvPlan(const Key& source, Problem&& problem);

  bool is_long(Pass /*pass*/) const final { return true; }
  bool may_overwrite(Pass /*pass*/, int /*output*/, int /*input*/) const final { return false; }
  Extent extent(int /*result*/, int axis) const final { return problem_.extent(axis); }
  void run(const Arguments& arguments) const final;

 protected:
  // The batch is not empty, and images have their channels last.
  virtual void forward(const View& x, const View& weight, const Ending& ending) const = 0;
  // The activation's argument is among the kept results, if there is an activation.
  virtual void backward(const Arguments& arguments) const = 0;

  View images(const View& view) const {
    return with_channels_last(view, problem_.whole.axes.size());
  }

  const Problem problem_;

 private:
  void run_forward(const Arguments& arguments, const elementwise::FormulaInfo* activation,
                   const View* kept, const View& out) const;
};

// On dnnact's own kernels, which have every forward pass.
std::unique_ptr<Plan> simd_plan(const Key& key, Problem&& problem);
// Refuses in a build without oneDNN.
std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem);

}  // namespace dnnact::conv
