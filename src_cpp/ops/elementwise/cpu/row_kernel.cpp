#include "ops/elementwise/cpu/row_kernel.h"

#include <algorithm>

#include "ops/elementwise/cpu/flat.h"

namespace dnnact::elementwise {
namespace {

RowForm form_of(const Job& job) {
  const auto repeats = [&](int slot) {
    return job.operands[slot].present() && job.axes[0].strides[slot] == 0;
  };
  if (repeats(kInY) || repeats(kOutY)) return RowForm::kConstantY;
  return repeats(kInX) || repeats(kOutX) ? RowForm::kConstantX : RowForm::kNoConstant;
}

int last_even_axis(const Job& job, int slot) {
  int last = std::min(1, job.axes.size() - 1);
  for (; last + 1 < job.axes.size(); ++last) {
    const Axis& axis = job.axes[last];
    if (job.axes[last + 1].strides[slot] != axis.strides[slot] * axis.size) break;
  }
  return last;
}

}  // namespace

std::optional<RowKernel> find_row_kernel(const Job& job) {
  const KernelSet& set = kernels_for(job.compute);
  const RowKernels kernels = set.rows[job.formula->row];
  const int64_t length = job.axes[0].size;
  if (kernels == nullptr || length < set.lanes) return {};
  if (job.is_linear() && !(job.is_summed(kOutX) && job.is_summed(kOutY))) return {};

  const RowForm form = form_of(job);
  const DType dtype = job.operands[job.pass == Pass::kForward ? kOutX : kIncoming].dtype;
  int last_axis = job.axes.size() - 1;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!job.operands[slot].present()) continue;
    const int64_t stride = job.axes[0].strides[slot];
    if (is_per_row(form, job.pass, slot) != (stride == 0)) return {};
    if (stride == 0 || job.is_summed(slot)) continue;
    if (job.operands[slot].dtype != dtype || !usable_in_place(job, slot, stride)) return {};
    last_axis = std::min(last_axis, last_even_axis(job, slot));
  }
  if (form == RowForm::kNoConstant) {
    // A short periodic operand is better staged, at least where that serves many tiles.
    const bool staged_once = job.pass == Pass::kBackward || job.axes.size() == 2;
    if (job.axes.size() == 1 || (length < kShortestLoneRow && staged_once)) return {};
  }
  return RowKernel{kernels(job.pass, form, dtype), form, dtype, last_axis};
}

}  // namespace dnnact::elementwise
