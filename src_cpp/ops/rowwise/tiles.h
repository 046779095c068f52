// Cuts the arrays of a call into tiles of rows, and brings each into the form that a kernel takes.
#pragma once

#include <array>

#include "ops/matrix.h"
#include "ops/rowwise/simd/kernel_set.h"

namespace dnnact::rowwise {

// What must be dense in a tile.
enum class Form : uint8_t {
  kAlong,   // each row
  kAcross,  // each column
  kWhole,   // all of it, in C order
};

class Tiles {
 public:
  enum Slot : uint8_t { kIn, kIncoming, kOut, kSlotCount };
  // A thread's own.
  struct Buffers {
    std::array<pool::Scratch, kSlotCount> scratch;
    Matrix staged;  // the output, while it is in the scratch memory
    Matrix target;
  };

  // The arrays have one shape, and all but the first may be null. `order` lists the axes with the
  // row's last.
  Tiles(const std::array<const View*, kSlotCount>& arrays, const Dims& order, Form form,
        DType compute, bool has_sums, bool accumulate);

  // A task is a run of tiles.
  int64_t tasks() const { return divide_up(count_, bundle_); }
  int64_t first_of(int64_t task) const { return std::min(task * bundle_, count_); }

  // Sets the tile's arrays and its number of rows.
  void open(int64_t index, Buffers& buffers, Tile& tile) const;
  // After its kernel.
  void close(const Buffers& buffers) const;
  // After the last.
  void finish() const;

 private:
  int merge();
  bool suits(const Matrix& matrix) const;

  Form form_;
  DType compute_;
  bool accumulate_;
  std::array<std::optional<View>, kSlotCount> views_;
  // Of arrays whose rows come in runs too short for a tile.
  std::array<std::unique_ptr<Temporary>, kSlotCount> copies_;
  std::optional<View> out_;
  int run_axis_;    // along which a tile's rows follow each other
  int64_t height_;  // of a tile
  int64_t per_run_;
  int64_t count_;
  int64_t bundle_ = 1;
};

// How many rows a tile has, unless the array has fewer.
int64_t usual_height(Form form, int64_t length);

}  // namespace dnnact::rowwise
