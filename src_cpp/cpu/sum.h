// A summed output. A few tiles are added into one buffer; the buffer is folded pairwise; the folds
// are added with compensation. So no rounding error grows with the length.
#pragma once

#include "cpu/stage.h"

namespace dnnact::cpu {

class Sum {
 public:
  // `totals` holds 2 * open_totals(slot) * total_bytes.
  Sum(const Job& job, const Tiling& tiling, int slot, Stage& stage, char* totals);

  // Where the kernel puts this tile's terms. `source` is the stage of source_slot(job).
  Port open(const Tile& tile, int64_t steps, const Stage& source);

  // Takes the tile's terms into total number `total`, whose `first` or `last` tile it may be. A
  // finished total is written at `offset`.
  void close(int64_t total, bool first, bool last, int64_t offset);

 private:
  static constexpr int kTilesPerFold = 8;
  static constexpr int kTilesPerStack = 32;
  // In a linear job the source is summed where it lies, and the kernel runs on the sums.
  enum class Terms : uint8_t {
    kFromKernel,
    kRowSums,       // a row kernel has summed each row
    kFoldedSource,  // tile by tile
    kStackedSource  // several pieces of long rows at once
  };
  static Terms choose_terms(const Job& job, const Tiling& tiling, int slot, const Stage& stage);

  bool joins_pending(const Port& source, int64_t steps) const;
  void take_source(const Port& source, int64_t count, const Stage& stage);
  void fold_pending();
  char* carry(int64_t total);
  void apply_kernel(char* sums) const;

  const Job& job_;
  const Tiling& tiling_;
  const int slot_;
  Stage& stage_;
  const KernelSet& kernels_;
  char* const totals_;
  const int64_t total_bytes_;
  const bool interleaved_;  // each tile belongs to another total
  const Terms terms_;
  int pending_ = 0;  // tiles not yet folded
  Port stack_;       // where they lie, for kStackedSource
  int64_t steps_ = 0;
  int64_t folded_ = 0;  // values in the buffer after the last fold
  bool carried_ = false;
};

}  // namespace dnnact::cpu
