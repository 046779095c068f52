// A summed output. Kernels add a few tiles into one buffer; the buffer is folded pairwise; the
// folds are added with compensation. So no rounding error grows with the length.
#pragma once

#include "cpu/stage.h"

namespace dnnact::cpu {

class Sum {
 public:
  // `totals` holds 2 * open_totals(slot) * total_bytes.
  Sum(const Job& job, const Tiling& tiling, int slot, Stage& stage, char* totals);

  // Where the kernel puts the next tile's terms.
  Port open(int64_t steps) {
    if (pending_ > 0 && steps > steps_) carry(0, !carried_);
    if (pending_ == 0) steps_ = steps;
    return dense_port(stage_.buffer(), compute_, pending_ > 0 ? Store::kAdd : Store::kPlain);
  }

  // Takes the tile's terms into total number `total`, whose `first` or `last` tile it may be. A
  // finished total is written at `offset`.
  void close(int64_t total, bool first, bool last, int64_t offset);

 private:
  static constexpr int kTilesPerFold = 8;

  char* carry(int64_t total, bool restart);

  Stage& stage_;
  const KernelSet& kernels_;
  const DType compute_;
  char* const totals_;
  const int64_t total_bytes_;
  const bool interleaved_;  // each tile belongs to another total
  int pending_ = 0;
  int64_t steps_ = 0;
  bool carried_ = false;
};

}  // namespace dnnact::cpu
