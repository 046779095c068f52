// How a job is cut into tiles, and the walk over them.
#pragma once

#include "ops/elementwise/job.h"

namespace dnnact::elementwise {

// A tile is the job's axes before `axis`, whole, times up to `steps` steps along `axis`.
struct Tiling {
  int axis = 0;
  int64_t step_size = 1;  // in elements
  int64_t steps = 1;
  int64_t last_steps = 1;
  // The loops around a tile, fastest first. The one along `axis` is loops[axis_loop].
  Axes loops;
  int axis_loop = 0;

  int64_t size() const { return step_size * steps; }
  int64_t count() const;
};

// Tiles of up to `capacity` elements that reach no further than `last_axis`. The cut axis falls
// into equal pieces, whose number is a multiple of `multiple`.
Tiling cut(const Job& job, int64_t capacity, int last_axis, int64_t multiple = 1);
Tiling cut_at(const Job& job, int axis, int64_t steps);

class TileIterator {
 public:
  TileIterator(const Tiling& tiling, int64_t tile);

  const Offsets& offsets() const { return offsets_; }
  int64_t steps() const {
    const int loop = tiling_.axis_loop;
    return index_[loop] + 1 == tiling_.loops[loop].size ? tiling_.last_steps : tiling_.steps;
  }
  void advance() {
    for (int i = 0; i < index_.size(); ++i) {
      const Axis& loop = tiling_.loops[i];
      const bool wraps = ++index_[i] == loop.size;
      const int64_t move = wraps ? 1 - loop.size : 1;
      for (int slot = 0; slot < kSlotCount; ++slot) offsets_[slot] += move * loop.strides[slot];
      if (!wraps) return;
      index_[i] = 0;
    }
  }

 private:
  const Tiling& tiling_;
  Dims index_;
  Offsets offsets_{};
};

}  // namespace dnnact::elementwise
