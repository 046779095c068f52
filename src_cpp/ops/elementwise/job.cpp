#include "ops/elementwise/job.h"

namespace dnnact::elementwise {
namespace {

Job identity_job(DType from, DType to) {
  return {identity(), Pass::kForward, compute_type(promote(from, to))};
}

}  // namespace

int64_t Job::count() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

int64_t Job::distinct_count(int slot) const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.strides[slot] != 0 ? axis.size : 1;
  return count;
}

bool Job::is_linear() const {
  if (pass != Pass::kBackward) return formula->copies;
  return formula->reads[0] == formulas::kReadsNothing &&
         formula->reads[1] == formulas::kReadsNothing;
}

bool Job::is_summed(int slot) const {
  if (slot < kOutX || !operands[slot].present()) return false;
  for (const Axis& axis : axes) {
    if (axis.size > 1 && axis.strides[slot] == 0) return true;
  }
  return false;
}

void Job::add_axis(const Axis& axis) {
  if (axes.empty()) return axes.push_back(axis);
  Axis& last = axes.back();
  if (last.size == 1) {
    last = axis;
    return;
  }
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (axis.strides[slot] != last.strides[slot] * last.size) return axes.push_back(axis);
  }
  last.size *= axis.size;
}

void bind_operands(Job& job, const Dims& domain, const Dims& order, const Bindings& bindings) {
  Axis unit{1, {}};
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const View* view = bindings[slot].view;
    if (view == nullptr) continue;
    const Operand::Source source = bindings[slot].is_counter ? Operand::Source::kCounter
                                   : view->is_number         ? Operand::Source::kNumber
                                                             : Operand::Source::kMemory;
    job.operands[slot] = {source, view->dtype, view->byte_swapped, view->data};
    if (source == Operand::Source::kMemory) unit.strides[slot] = size_of(view->dtype);
  }
  job.add_axis(unit);
  for (int i = order.size() - 1; i >= 0; --i) {
    const int position = static_cast<int>(order[i]);
    if (domain[position] == 1) continue;
    Axis axis{domain[position], {}};
    for (int slot = 0; slot < kSlotCount; ++slot) {
      const View* view = bindings[slot].view;
      const int own = position - bindings[slot].first_axis;
      if (view != nullptr && own >= 0 && own < view->shape.size() && view->shape[own] != 1) {
        axis.strides[slot] = view->strides[own];
      }
    }
    job.add_axis(axis);
  }
}

Job copy_job(const View& from, const View& to) {
  Job job = identity_job(from.is_number ? to.dtype : from.dtype, to.dtype);
  Bindings bindings;
  bindings[kInX] = {&from};
  bindings[kOutX] = {&to};
  Dims order;
  find_memory_order(to, order);
  bind_operands(job, to.shape, complete_order(to.shape, order), bindings);
  return job;
}

int64_t make_dense(Job& job, int slot, DType dtype) {
  job.operands[slot] = {Operand::Source::kMemory, dtype, false, nullptr};
  int64_t bytes = size_of(dtype);
  for (Axis& axis : job.axes) {
    if (axis.strides[slot] == 0) continue;
    axis.strides[slot] = bytes;
    bytes *= axis.size;
  }
  return bytes;
}

Job transfer_job(const Job& from, const Job& to, int slot) {
  Job job = identity_job(from.operands[slot].dtype, to.operands[slot].dtype);
  job.operands[kInX] = from.operands[slot];
  job.operands[kOutX] = to.operands[slot];
  job.add_axis(
      {1, {0, size_of(from.operands[slot].dtype), 0, size_of(to.operands[slot].dtype), 0}});
  for (int i = 0; i < from.axes.size(); ++i) {
    if (from.axes[i].strides[slot] == 0 || from.axes[i].size == 1) continue;
    job.add_axis(
        {from.axes[i].size, {0, from.axes[i].strides[slot], 0, to.axes[i].strides[slot], 0}});
  }
  return job;
}

Job combine_job(const Job& partial, const Job& to, int slot, int64_t parts, int64_t part_bytes) {
  Job job = transfer_job(partial, to, slot);
  job.accumulate = to.accumulate;
  job.add_axis({parts, {0, part_bytes, 0, 0, 0}});
  return job;
}

}  // namespace dnnact::elementwise
