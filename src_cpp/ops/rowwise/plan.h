// The row operations' shape rule, and their plan.
#pragma once

#include "cache/plan.h"
#include "ops/rowwise/tiles.h"

namespace dnnact::rowwise {

enum Input : uint8_t { kX, kWeight, kBias };

// A request for the CPU that makes sense.
struct Problem {
  Problem(Request unpacked, Kind own);

  Request request;
  Kind kind;
  int axis;
  double eps = 0;
  DType dtype;  // the result's
};

class RowPlan : public Plan {
 public:
  RowPlan(const Key& source, Problem&& problem);

  bool is_long(Pass pass) const override { return useful_threads(pass) > 1; }
  bool may_overwrite(Pass pass, int /*output*/, int input) const override {
    return pass == Pass::kForward && input == kX;
  }
  void run(const Arguments& arguments) const override;
  std::string implementation() const override;
  Extent extent(int /*result*/, int axis) const override { return Extent::of(kX, axis); }

 protected:
  // What computes a tile, and the form in which it wants one.
  virtual void compute(Pass pass, const Tile& tile) const;
  Form form_;
  const Kind kind_;
  const DType compute_;
  const int64_t length_;
  const double eps_;

 private:
  const KernelSet::Kernels& kernels_of(Pass pass) const;
  bool run_on_dense_rows(const Arguments& arguments) const;
  int64_t useful_threads(Pass pass) const;

  const int64_t count_;
  Dims order_;  // x's axes, slowest first, but the row's last
};

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem);

}  // namespace dnnact::rowwise
