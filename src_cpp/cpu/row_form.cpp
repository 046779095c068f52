#include "cpu/row_form.h"

#include <algorithm>

#include "cpu/isa.h"
#include "cpu/tiles.h"

namespace dnnact::cpu {
namespace {

void choose_form(const Job& job, RowKernel& kernel) {
  const auto repeats = [&](int slot) {
    return job.operands[slot].present() && job.axes[0].strides[slot] == 0;
  };
  const bool backward = job.pass == Pass::kBackward;
  if (repeats(kInY) || repeats(kOutY)) {
    kernel.form = RowForm::kConstantY;
    kernel.constant[kInY] = kernel.constant[kOutY] = true;
  } else if (repeats(kInX) || repeats(kOutX)) {
    kernel.form = RowForm::kConstantX;
    kernel.constant[kInX] = true;
    kernel.constant[kOutX] = backward;
  }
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
  const int64_t length = job.axes[0].size;
  if (set.rows[job.op->id] == nullptr || length < set.lanes) return {};
  if (job.is_linear() && !(job.is_summed(kOutX) && job.is_summed(kOutY))) return {};

  RowKernel kernel;
  kernel.lanes = set.lanes;
  choose_form(job, kernel);
  kernel.dtype = job.operands[job.pass == Pass::kForward ? kOutX : kIncoming].dtype;
  kernel.last_axis = job.axes.size() - 1;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!job.operands[slot].present()) continue;
    const int64_t stride = job.axes[0].strides[slot];
    if (kernel.constant[slot] != (stride == 0)) return {};
    if (kernel.constant[slot] || job.is_summed(slot)) continue;
    if (job.operands[slot].dtype != kernel.dtype || !usable_in_place(job, slot, stride)) return {};
    kernel.last_axis = std::min(kernel.last_axis, last_even_axis(job, slot));
  }
  if (kernel.form == RowForm::kNoConstant) {
    // A short periodic operand is better staged, at least where that serves many tiles.
    const bool staged_once = job.pass == Pass::kBackward || job.axes.size() == 2;
    if (job.axes.size() == 1 || (length < kShortestLoneRow && staged_once)) return {};
  }

  kernel.run = set.rows[job.op->id](job.pass, kernel.form, kernel.dtype);
  return kernel;
}

}  // namespace dnnact::cpu
