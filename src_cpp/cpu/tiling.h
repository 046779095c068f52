// Cuts a job into tiles and orders them so that sums finish early. Whatever decides the order
// of a sum depends on the layout alone, never on the thread count.
#pragma once

#include "cpu/row_form.h"
#include "cpu/tiles.h"

namespace dnnact::cpu {

struct Tiling {
  // `engine` may be null. It takes only flat tiles.
  Tiling(const Job& job, int threads, const TileEngine* engine);

  // A tile is the axes before `split`, whole, times up to `steps` steps along `split`.
  int split = 0;
  int64_t row = 1;
  int64_t steps = 1;
  int64_t last_steps = 1;
  // Each tile is a whole row of the job's first axis, and no operand is staged.
  bool plain_rows = false;
  std::optional<RowKernel> row_kernel;

  // The axes between tiles, fastest first, in three groups: those that only the `primary` output
  // sums over, those that only the other output sums over, and the rest.
  Axes outer;
  int split_position = -1;  // in `outer`
  int primary = kOutX;
  int64_t primary_tiles = 1;
  int64_t secondary_tiles = 1;
  int64_t independent = 1;

  // Where the rest is too few to share out, the slower summed group is cut into parts, whose
  // partial sums are added afterwards.
  int64_t parts = 1;

  // Bytes of one thread's buffers: a tile, and the running totals of each output.
  int64_t buffer_bytes = 0;
  int64_t total_bytes[2] = {0, 0};

  int secondary() const { return primary == kOutX ? kOutY : kOutX; }
  int parted_slot() const { return secondary_tiles > 1 ? secondary() : primary; }
  int64_t parted_tiles() const { return secondary_tiles > 1 ? secondary_tiles : primary_tiles; }
  // How many totals an output has open at once.
  int64_t open_totals(int slot) const {
    return slot != primary && secondary_tiles > 1 ? primary_tiles : 1;
  }
  int64_t scratch_bytes(const Job& job) const;
  // Fills in `outer`; call it again after an operand has moved.
  void order_tiles(const Job& job);

 private:
  bool cut_for_row_kernel(const Job& job);
  void cut_unstaged(const Job& job, int threads, const TileEngine* engine);
  void cut_staged(const Job& job, int64_t capacity, int last_axis);
  void shape_tile(const Job& job, int64_t capacity, int64_t pieces_multiple, int last_axis);
  void set_steps(int64_t size, int64_t wanted);
  void size_buffers(const Job& job, int64_t values);
  void choose_parts(const Job& job);
};

// Walks the tiles in order.
class Cursor {
 public:
  Cursor(const Tiling& tiling, int64_t tile);

  const Offsets& offsets() const { return offsets_; }
  int64_t steps() const {
    const int position = tiling_.split_position;
    return index_[position] + 1 == tiling_.outer[position].size ? tiling_.last_steps
                                                                : tiling_.steps;
  }
  void advance() {
    for (int i = 0; i < index_.size(); ++i) {
      const Axis& axis = tiling_.outer[i];
      const bool wraps = ++index_[i] == axis.size;
      const int64_t move = wraps ? 1 - axis.size : 1;
      for (int slot = 0; slot < kSlotCount; ++slot) offsets_[slot] += move * axis.strides[slot];
      if (!wraps) return;
      index_[i] = 0;
    }
  }

 private:
  const Tiling& tiling_;
  Dims index_;
  Offsets offsets_{};
};

inline int source_slot(const Job& job) { return job.pass == Pass::kForward ? kInX : kIncoming; }

}  // namespace dnnact::cpu
