// One call of the direct kernels. It cuts any part of the result into their runs.
#pragma once

#include <limits>

#include "ops/conv/ending.h"
#include "ops/conv/problem.h"
#include "ops/matrix.h"
#include "ops/product/weight_copy.h"

namespace dnnact::conv {

// Whether the kernels apply its activation themselves, or it has none.
bool is_clamp(const Ending& ending);

class Job {
 public:
  // The arrays' channels are dense. `bias` replaces the ending's.
  Job(const Geometry& sizes, View x, const WeightCopy& strips, const char* bias, Ending ending);

  int64_t line_length() const { return ending_.out.shape[2]; }
  // The positions count through all lines of all images. The filters begin with a strip.
  void compute(Range positions, Range filters) const;

 private:
  struct Taps;
  struct Stretch;
  void fuse_clamp();
  void compute_group(Range positions, Range filters) const;
  void compute_band(Range lines, Range filters) const;
  void compute_line(int64_t line, Range positions, Range filters) const;
  void compute_run(const Stretch& stretch, Range filters) const;

  // The arrays are (images, lines, positions, channels).
  View x_;
  Ending ending_;
  const WeightCopy& strips_;
  const char* bias_;
  Axis rows_;
  Axis columns_;
  bool is_depthwise_;
  int64_t depth_;          // the channels that a filter reads
  int64_t group_filters_;  // that read the same channels, or all if it is depthwise
  bool has_small_weight_;
  int64_t usual_run_;
  float low_ = -std::numeric_limits<float>::infinity();
  float high_ = std::numeric_limits<float>::infinity();
};

}  // namespace dnnact::conv
