#include "ops/elementwise/cpu/sum.h"

#include <cstring>

namespace dnnact::elementwise {

Sum::Sum(const Schedule& schedule, int slot, Stage& stage, char* totals)
    : job_(schedule.job),
      row_kernel_(schedule.row_kernel),
      slot_(slot),
      stage_(stage),
      kernels_(kernels_for(job_.compute)),
      totals_(totals),
      total_bytes_(schedule.reduction.total_bytes[slot - kOutX]),
      interleaved_(schedule.reduction.open_totals(slot) > 1),
      terms_(schedule.reduction.terms[slot - kOutX]),
      stack_(unused_port(job_.compute)) {
  const int source = job_.source_slot();
  if (schedule.access[source].kind != Access::Kind::kInPlace) return;
  source_end_ = job_.operands[source].data + size_of(job_.operands[source].dtype);
  for (const Axis& axis : job_.axes)
    source_end_ += std::max<int64_t>(axis.strides[source] * (axis.size - 1), 0);
}

Port Sum::open(const Tile& tile, int64_t steps) {
  const Port& source = tile.ports[job_.source_slot()];
  if (pending_ > 0 && !joins_pending(source, steps)) {
    fold_pending();
    carry(0);
  }
  if (pending_ == 0) steps_ = steps;
  if (terms_ == Terms::kFoldedSource || terms_ == Terms::kStackedSource) {
    take_source(source, tile.count);
    return unused_port(job_.compute);
  }
  if (++pending_ > 1) return stage_.output(Store::kAdd);
  if (terms_ == Terms::kRowSums || !row_kernel_ || row_kernel_->dtype == job_.compute)
    return stage_.output(Store::kPlain);
  // A row kernel on halves writes the compute type only by adding.
  std::memset(stage_.buffer(), 0, tile.count * size_of(job_.compute));
  return stage_.output(Store::kAdd);
}

bool Sum::joins_pending(const Port& source, int64_t steps) const {
  if (terms_ != Terms::kStackedSource) return steps <= steps_;
  return steps == steps_ &&
         (pending_ == 1 || source.data == stack_.data + pending_ * stack_.row_stride);
}

void Sum::take_source(const Port& source, int64_t count) {
  if (terms_ == Terms::kStackedSource) {
    if (pending_ == 0) stack_ = source;
    if (pending_ == 1) stack_.row_stride = source.data - stack_.data;
    ++pending_;
    return;
  }
  // Now, before the kernel can overwrite the source. A fold reads a little past its tile.
  const char* read_to = source.data + count * source.step + kBlockBytes;
  const bool usable = source.step != 0 && (source_end_ == nullptr || read_to <= source_end_);
  const Port buffer = stage_.output(Store::kPlain);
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
  const Port buffer = stage_.output(Store::kPlain);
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
  Tile tile = blank_tile(job_.compute, job_.reals);
  tile.count = folded_;
  tile.ports[kIncoming] = tile.ports[slot_] = dense_port(sums, job_.compute);
  run_kernel(kernels_.flat[job_.formula->row][static_cast<int>(job_.pass)], kernels_.block, tile);
}

}  // namespace dnnact::elementwise
