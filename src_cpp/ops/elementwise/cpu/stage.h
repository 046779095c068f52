// Takes one operand's part of a tile through a buffer: gathers, converts and expands an input, and
// folds, converts and scatters an output.
#pragma once

#include "ops/elementwise/cpu/schedule.h"

namespace dnnact::elementwise {

class Stage {
 public:
  // Each step writes to `spare`, which all stages of a thread share, and then swaps the buffers.
  Stage(const Schedule& schedule, int slot, char* buffer, char*& spare);

  char* buffer() const { return buffer_; }

  Port input(int64_t offset, int64_t steps) {
    // A periodic or constant operand is staged once for many tiles.
    if (offset != staged_offset_ || steps > staged_steps_) restage(offset, steps);
    return staged_;
  }

  // The buffer, for a kernel to put a tile's values in.
  Port output(Store store) const {
    Port port = dense_port(buffer_, job_.compute, store);
    port.row_stride = port.step * (access_.per_row ? 1 : job_.axes[0].size);
    return port;
  }

  // Sums a tile of terms over its broadcast axes into the buffer; returns how many values are left.
  int64_t fold(Port terms, int64_t steps);
  // Writes the operand's distinct elements from `values`, which are of the compute type.
  void write(int64_t offset, int64_t steps, char* values);

 private:
  int64_t resize(int64_t steps);
  void restage(int64_t offset, int64_t steps);
  void read(int64_t offset, int64_t count, DType wanted);
  void draw(int64_t index, int level, char*& to) const;
  void swap_buffers() { std::swap(buffer_, spare_); }

  const Job& job_;
  const Access& access_;
  const KernelSet& kernels_;
  const Operand operand_;
  char* buffer_;
  char*& spare_;

  Runs runs_;
  Runs kept_;                      // those with a stride
  int64_t last_run_per_step_ = 0;  // stays 0 for the one value of a piece of a row
  bool dense_ = true;

  Port staged_;
  int64_t staged_offset_ = 0;
  int64_t staged_steps_ = 0;
};

}  // namespace dnnact::elementwise
