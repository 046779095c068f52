// Whether a job suits a row kernel (see kernels.h), and which.
#pragma once

#include <optional>

#include "core/job.h"
#include "cpu/kernels.h"

namespace dnnact::cpu {

// From this length on, taking rows one by one is cheaper than staging several into a flat run.
constexpr int64_t kShortestLoneRow = 128;

struct RowKernel {
  Kernel run = nullptr;
  int64_t lanes = 0;
  RowForm form = RowForm::kNoConstant;
  DType dtype = DType::kFloat32;
  bool constant[kSlotCount] = {};  // the slots with one value per row
  // Up to this axis, every operand that is used in place has one stride between its rows.
  int last_axis = 0;
};

std::optional<RowKernel> find_row_kernel(const Job& job);

}  // namespace dnnact::cpu
