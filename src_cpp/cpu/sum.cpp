#include "cpu/sum.h"

#include "cpu/isa.h"

namespace dnnact::cpu {

Sum::Sum(const Job& job, const Tiling& tiling, int slot, Stage& stage, char* totals)
    : stage_(stage),
      kernels_(kernels_for(job.compute)),
      compute_(job.compute),
      totals_(totals),
      total_bytes_(tiling.total_bytes[slot - kOutX]),
      interleaved_(tiling.open_totals(slot) > 1) {}

void Sum::close(int64_t total, bool first, bool last, int64_t offset) {
  if (interleaved_ || first) carried_ = !first;
  if (!last) {
    if (interleaved_ || ++pending_ == kTilesPerFold) carry(total, !carried_);
    return;
  }
  if (carried_) return stage_.write(offset, steps_, carry(total, false));
  stage_.fold(steps_);
  pending_ = 0;
  stage_.write(offset, steps_, stage_.buffer());
}

char* Sum::carry(int64_t total, bool restart) {
  const int64_t count = stage_.fold(steps_);
  char* sums = totals_ + 2 * total * total_bytes_;
  kernels_.add_compensated(stage_.buffer(), sums, sums + total_bytes_, count, restart);
  pending_ = 0;
  carried_ = true;
  return sums;
}

}  // namespace dnnact::cpu
