#include "cpu/sum.h"

#include "cpu/isa.h"

namespace dnnact::cpu {

Sum::Sum(const Job& job, const Tiling& tiling, int slot, Stage& stage, char* totals)
    : job_(job),
      slot_(slot),
      stage_(stage),
      kernels_(kernels_for(job.compute)),
      totals_(totals),
      total_bytes_(tiling.total_bytes[slot - kOutX]),
      interleaved_(tiling.open_totals(slot) > 1),
      folds_source_(tiling.folds_source(job, slot)) {}

Port Sum::open(const Tile& tile, int64_t steps, const Stage& source) {
  if (pending_ > 0 && steps > steps_) {
    fold_pending();
    carry(0);
  }
  if (pending_ == 0) steps_ = steps;
  const Port buffer =
      dense_port(stage_.buffer(), job_.compute, pending_ > 0 ? Store::kAdd : Store::kPlain);
  if (!folds_source_) {
    ++pending_;
    return buffer;
  }
  // Now, before the kernel can overwrite the source. A fold reads a little past its tile.
  const Port& terms = tile.ports[source_slot(job_)];
  const bool usable =
      terms.step != 0 && source.may_read(terms.data, tile.count * terms.step + kBlockBytes);
  if (!usable) convert(terms, buffer, tile.count);
  folded_ = stage_.fold(usable ? terms : buffer, steps);
  return unused_port(job_.compute);
}

void Sum::close(int64_t total, bool first, bool last, int64_t offset) {
  if (interleaved_ || first) carried_ = !first;
  if (!last && !interleaved_ && pending_ > 0 && pending_ < kTilesPerFold) return;
  if (pending_ > 0) fold_pending();
  char* sums = carried_ || !last ? carry(total) : stage_.buffer();
  if (!last) return;
  if (folds_source_ && job_.pass != Pass::kForward) apply_kernel(sums);
  stage_.write(offset, steps_, sums);
}

void Sum::fold_pending() {
  folded_ = stage_.fold(dense_port(stage_.buffer(), job_.compute), steps_);
  pending_ = 0;
}

char* Sum::carry(int64_t total) {
  char* sums = totals_ + 2 * total * total_bytes_;
  kernels_.add_compensated(stage_.buffer(), sums, sums + total_bytes_, folded_, !carried_);
  carried_ = true;
  return sums;
}

void Sum::apply_kernel(char* sums) const {
  const Port unused = unused_port(job_.compute);
  Tile tile{{unused, unused, unused, unused, unused}, folded_, {job_.reals[0], job_.reals[1]}};
  tile.ports[kIncoming] = tile.ports[slot_] = dense_port(sums, job_.compute);
  run_kernel(kernels_.formulas[job_.op->id][static_cast<int>(job_.pass)], kernels_.block, tile);
}

}  // namespace dnnact::cpu
