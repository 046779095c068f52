#include "cpu/sum.h"

#include <cstring>

#include "cpu/isa.h"

namespace dnnact::cpu {

Sum::Sum(const Job& job, const Tiling& tiling, int slot, Stage& stage, char* totals)
    : job_(job),
      tiling_(tiling),
      slot_(slot),
      stage_(stage),
      kernels_(kernels_for(job.compute)),
      totals_(totals),
      total_bytes_(tiling.total_bytes[slot - kOutX]),
      interleaved_(tiling.open_totals(slot) > 1),
      terms_(choose_terms(job, tiling, slot, stage)),
      stack_(unused_port(job.compute)) {}

Sum::Terms Sum::choose_terms(const Job& job, const Tiling& tiling, int slot, const Stage& stage) {
  if (tiling.row_kernel)
    return tiling.row_kernel->constant[slot] ? Terms::kRowSums : Terms::kFromKernel;
  if (!job.is_linear()) return Terms::kFromKernel;
  // A stack is read later, so nothing may write over the source meanwhile.
  const bool alone = !job.operands[slot == kOutX ? kOutY : kOutX].present();
  const int source = source_slot(job);
  if (alone && tiling.split == 0 && tiling.primary_tiles > 1 &&
      usable_in_place(job, source, job.axes[0].strides[source]))
    return Terms::kStackedSource;
  return stage.folds() ? Terms::kFoldedSource : Terms::kFromKernel;
}

Port Sum::open(const Tile& tile, int64_t steps, const Stage& source_stage) {
  const Port& source = tile.ports[source_slot(job_)];
  if (pending_ > 0 && !joins_pending(source, steps)) {
    fold_pending();
    carry(0);
  }
  if (pending_ == 0) steps_ = steps;
  if (terms_ == Terms::kFoldedSource || terms_ == Terms::kStackedSource) {
    take_source(source, tile.count, source_stage);
    return unused_port(job_.compute);
  }
  if (++pending_ > 1) return stage_.terms(Store::kAdd);
  const auto& rows = tiling_.row_kernel;
  if (terms_ == Terms::kRowSums || !rows || rows->dtype == job_.compute)
    return stage_.terms(Store::kPlain);
  // A row kernel on halves writes the compute type only by adding.
  std::memset(stage_.buffer(), 0, tile.count * size_of(job_.compute));
  return stage_.terms(Store::kAdd);
}

bool Sum::joins_pending(const Port& source, int64_t steps) const {
  if (terms_ != Terms::kStackedSource) return steps <= steps_;
  return steps == steps_ && (pending_ == 1 || source.data == stack_.data + pending_ * stack_.down);
}

void Sum::take_source(const Port& source, int64_t count, const Stage& stage) {
  if (terms_ == Terms::kStackedSource) {
    if (pending_ == 0) stack_ = source;
    if (pending_ == 1) stack_.down = source.data - stack_.data;
    ++pending_;
    return;
  }
  // Now, before the kernel can overwrite the source. A fold reads a little past its tile.
  const bool usable =
      source.step != 0 && stage.may_read(source.data, count * source.step + kBlockBytes);
  const Port buffer = stage_.terms(Store::kPlain);
  if (!usable) convert(source, buffer, count);
  folded_ = stage_.fold(usable ? source : buffer, steps_);
}

void Sum::close(int64_t total, bool first, bool last, int64_t offset) {
  if (interleaved_ || first) carried_ = !first;
  const int most = terms_ == Terms::kStackedSource ? kTilesPerStack
                   : terms_ == Terms::kFromKernel  ? kTilesPerFold
                                                   : 1;
  if (!last && !interleaved_ && pending_ > 0 && pending_ < most) return;
  if (pending_ > 0) fold_pending();
  char* sums = carried_ || !last ? carry(total) : stage_.buffer();
  if (!last) return;
  const bool skipped_kernel = terms_ == Terms::kFoldedSource || terms_ == Terms::kStackedSource;
  if (skipped_kernel && job_.pass != Pass::kForward) apply_kernel(sums);
  stage_.write(offset, steps_, sums);
}

void Sum::fold_pending() {
  const Port buffer = stage_.terms(Store::kPlain);
  if (terms_ == Terms::kStackedSource) add_rows(stack_, buffer, pending_, steps_);
  folded_ = stage_.fold(buffer, steps_);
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
