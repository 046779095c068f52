// Every decision about how a job runs on the CPU, as a value. The executors decide nothing.
// Whatever fixes the order of a sum depends on the layout alone, never on the thread count.
#pragma once

#include <array>
#include <optional>

#include "base/strided.h"
#include "ops/elementwise/cpu/flat.h"
#include "ops/elementwise/cpu/row_kernel.h"
#include "ops/elementwise/cpu/tiling.h"

namespace dnnact::elementwise {

// How a kernel gets at one operand's part of a tile.
struct Access {
  enum class Kind : uint8_t { kUnused, kInPlace, kBuffered };
  Kind kind = Kind::kUnused;
  bool adds = false;  // to what the output holds
  bool per_row =
      false;  // a row kernel takes one value per row, so the tile's first axis is left out
  int64_t row_stride = 0;
  int32_t prefetch = kUsualAhead;
  // An output is written past the caches in the tiles whose length is a multiple of this; 0 is
  // never.
  int64_t streaming_unit = 0;

  // In place, this is the port; `length` is the tile's, or a row's.
  Port port(const Operand& operand, int64_t offset, int64_t length) const {
    char* data = operand.data + offset;
    const bool streams = streaming_unit != 0 && (length & (streaming_unit - 1)) == 0 &&
                         reinterpret_cast<uintptr_t>(data) % 64 == 0;
    const Store store = adds ? Store::kAdd : streams ? Store::kStream : Store::kPlain;
    return {data,      static_cast<int16_t>(size_of(operand.dtype)), operand.dtype, store, prefetch,
            row_stride};
  }
};

// The tile's axes, merged as far as an operand allows.
Runs runs_in_tile(const Job& job, const Tiling& tiling, int slot, bool per_row);

// The tiles are walked as `groups` x `rounds` x `tiles_per_round`. The `outer` output sums over a
// group's rounds, and so keeps a total open for each tile of a round; the other sums over a round.
struct Reduction {
  // Where a summed output's terms come from. In a linear job the source is summed where it lies,
  // and the kernel runs on the sums.
  enum class Terms : uint8_t {
    kNone,
    kFromKernel,
    kRowSums,       // a row kernel has summed each row
    kFoldedSource,  // tile by tile
    kStackedSource  // several pieces of long rows at once
  };

  int outer = kOutX;
  int64_t groups = 1;
  int64_t rounds = 1;
  int64_t tiles_per_round = 1;
  // Where the groups are too few to share out, their rounds are split. Each split has a dense
  // partial sum, and those are added afterwards.
  int64_t splits = 1;
  int64_t split_bytes = 0;
  Terms terms[2] = {};
  int64_t total_bytes[2] = {};

  int64_t open_totals(int slot) const { return slot == outer ? tiles_per_round : 1; }
  // With Kahan's error terms.
  int64_t totals_bytes(int slot) const { return 2 * open_totals(slot) * total_bytes[slot - kOutX]; }
};

struct Schedule {
  enum class Kind : uint8_t {
    kDirect,     // flat kernels on the operands where they lie; a tile may be several rows
    kBuffered,   // some operand goes through a buffer, or a row kernel runs
    kReduction,  // the same, with sums
  };

  explicit Schedule(const Job& source) : job(source) {}

  Kind kind = Kind::kDirect;
  // As it is run: a split output is dense, and lacks its memory until the executor has that.
  Job job;
  Tiling tiling;
  std::array<Access, kSlotCount> access;
  std::optional<RowKernel> row_kernel;
  Reduction reduction;
  // A thread has one such buffer for each operand, and a spare. Any of them holds a tile of any
  // operand, in its own dtype or in the compute type.
  int64_t buffer_bytes = 0;
};

// `engine` may be null. It takes only flat tiles.
Schedule choose_schedule(const Job& job, int threads, const TileEngine* engine);

// How many threads so many elements could keep busy for long enough to be worth waking.
inline int64_t useful_threads(const FormulaInfo& formula, Pass pass, DType compute, int64_t count) {
  // Of an operation that takes about as long as a copy.
  constexpr int64_t kBytesPerThread = int64_t{160} << 10;
  const int64_t cost = formula.is_cheap || pass == Pass::kFromOutput ? 1 : 4;
  return count / (kBytesPerThread / 32) * size_of(compute) * cost / 32;  // cannot overflow
}

}  // namespace dnnact::elementwise
