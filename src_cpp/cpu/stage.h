// Presents one operand's share of a tile to a kernel, as a flat run or as rows: where it lies if
// possible, otherwise through a buffer.
#pragma once

#include "cpu/strided.h"
#include "cpu/tiles.h"
#include "cpu/tiling.h"

namespace dnnact::cpu {

class Stage {
 public:
  // Each step writes to `spare`, which all stages of a thread share, and then trades buffers.
  Stage(const Job& job, const Tiling& tiling, int slot, char* buffer, char*& spare);

  bool in_place() const { return in_place_; }
  char* buffer() const { return buffer_; }

  Port input(int64_t offset, int64_t steps) {
    if (in_place_) return placed(offset, Store::kPlain);
    // A periodic or constant operand is staged once for many tiles.
    if (offset != staged_offset_ || steps > staged_steps_) restage(offset, steps);
    return staged_;
  }

  Port output(int64_t offset, bool streaming) const {
    if (!in_place_) return terms(Store::kPlain);
    if (job_.accumulate) return placed(offset, Store::kAdd);
    const bool aligned =
        can_stream_ && reinterpret_cast<uintptr_t>(operand_.data + offset) % 64 == 0;
    return placed(offset, streaming && aligned ? Store::kStream : Store::kPlain);
  }

  // The buffer, for a kernel to put a tile's terms in.
  Port terms(Store store) const {
    Port port = dense_port(buffer_, job_.compute, store);
    port.down = port.step * (per_row_ ? 1 : job_.axes[0].size);
    return port;
  }
  // Whether a tile has an axis to sum over.
  bool folds() const { return kept_.size() < runs_.size(); }

  // Sums a tile of terms over its broadcast axes into the buffer; returns how many values are left.
  int64_t fold(Port terms, int64_t steps);
  // Whether `bytes` from `data` on may be read, for a port that `input` returned.
  bool may_read(const char* data, int64_t bytes) const {
    return !in_place_ || data + bytes <= end_;
  }
  // Writes the operand's distinct elements from `values`, which are of the compute type.
  void write(int64_t offset, int64_t steps, char* values);

 private:
  Port placed(int64_t offset, Store store) const {
    Port port = dense_port(operand_.data + offset, operand_.dtype, store);
    port.down = down_;
    return port;
  }
  int64_t resize(int64_t steps);
  void restage(int64_t offset, int64_t steps);
  void read(int64_t offset, int64_t count, DType wanted);
  void draw(int64_t index, int level, char*& to) const;
  void trade() { std::swap(buffer_, spare_); }

  const Job& job_;
  const KernelSet& kernels_;
  const Operand operand_;
  char* buffer_;
  char*& spare_;

  // A row kernel takes one value per row of a constant, which then lacks the tile's first axis.
  const bool per_row_;
  Runs runs_;                      // the tile's axes, merged as far as this operand allows
  Runs kept_;                      // those with a stride
  int64_t last_run_per_step_ = 0;  // stays 0 for the one value of a piece of a row
  const char* end_ = nullptr;
  bool dense_ = true;
  bool in_place_ = false;
  bool can_stream_ = true;
  int64_t down_ = 0;

  Port staged_;
  int64_t staged_offset_ = 0;
  int64_t staged_steps_ = 0;
};

}  // namespace dnnact::cpu
