// Whether a job suits a row kernel (see kernel_set.h), and which.
#pragma once

#include <optional>

#include "ops/elementwise/job.h"
#include "ops/elementwise/simd/kernel_set.h"

namespace dnnact::elementwise {

// From this length on, taking rows one by one is cheaper than staging several into a flat run.
constexpr int64_t kShortestLoneRow = 128;

struct RowKernel {
  Kernel run;
  RowForm form;
  DType dtype;
  // Up to this axis, every operand that is used in place has one stride between its rows.
  int last_axis;
};

// Whether a slot has one value per row: the form's constant, or its gradient.
inline bool is_per_row(RowForm form, Pass pass, int slot) {
  if (form == RowForm::kConstantY) return slot == kInY || slot == kOutY;
  return form == RowForm::kConstantX && (slot == kInX || (slot == kOutX && pass != Pass::kForward));
}

std::optional<RowKernel> find_row_kernel(const Job& job);

}  // namespace dnnact::elementwise
