// A summed output. A few tiles are added into one buffer; the buffer is folded pairwise; the folds
// are added with compensation. So no rounding error grows with the length.
#pragma once

#include "ops/elementwise/cpu/stage.h"

namespace dnnact::elementwise {

class Sum {
 public:
  // `totals` holds the reduction's totals_bytes(slot).
  Sum(const Schedule& schedule, int slot, Stage& stage, char* totals);

  // Where the kernel puts this tile's terms.
  Port open(const Tile& tile, int64_t steps);

  // Takes the tile's terms into total number `total`, whose `first` or `last` tile it may be. A
  // finished total is written at `offset`.
  void close(int64_t total, bool first, bool last, int64_t offset);

 private:
  static constexpr int kTilesPerFold = 8;
  static constexpr int kTilesPerStack = 32;
  using Terms = Reduction::Terms;

  bool joins_pending(const Port& source, int64_t steps) const;
  void take_source(const Port& source, int64_t count);
  void fold_pending();
  char* carry(int64_t total);
  void apply_kernel(char* sums) const;

  const Job& job_;
  const std::optional<RowKernel>& row_kernel_;
  const int slot_;
  Stage& stage_;
  const KernelSet& kernels_;
  char* const totals_;
  const int64_t total_bytes_;
  const bool interleaved_;  // each tile belongs to another total
  const Terms terms_;
  const char* source_end_ = nullptr;  // where the source is read in place
  int pending_ = 0;                   // tiles not yet folded
  Port stack_;                        // where they lie, for kStackedSource
  int64_t steps_ = 0;
  int64_t folded_ = 0;  // values in the buffer after the last fold
  bool carried_ = false;
};

}  // namespace dnnact::elementwise
