// Cuts a convolution into equal smaller ones, so that one primitive does them all, on any thread.
// The cuts follow from the shapes and the number of tasks wanted.
#pragma once

#include "ops/conv/problem.h"
#include "ops/product/window.h"

namespace dnnact::conv {

// How many tasks of about 20 microseconds it makes, if a multiply-add has this cost.
int64_t most_tasks(const Geometry& sizes, double cost = 1);

// A tile is a few whole images, or a band of one. A block is some of the filters. The last of
// either may reach beyond the arrays. Arrays of images are given with their channels last.
class Tiling {
 public:
  // Refuses a convolution whose smallest tile is too large for oneDNN.
  Tiling(const Geometry& whole, int64_t tasks_wanted);

  // One tile with one block. Its padding is what is left to the primitive.
  const Geometry& piece() const { return piece_; }
  int64_t tiles() const { return image_groups_ * bands_; }
  int64_t blocks() const { return blocks_; }
  int64_t useful_threads() const { return useful_threads_; }

  // A pointwise kernel's stride becomes a slice of x or its gradient. oneDNN would make the same
  // copy, and 3.2 overruns it in the weight's gradient.
  View sampled(View images) const;
  bool skips_inputs() const { return skips_inputs_; }

  // `x` is sampled.
  Window input(const View& x, int64_t tile) const;
  Window output(const View& y, int64_t tile, int64_t block) const;

  // Whether each input lies in exactly one tile. Even if not, bands that are no neighbours share
  // none.
  bool partitions_input() const { return partitions_input_; }
  int64_t band_of(int64_t tile) const { return tile % bands_; }

 private:
  struct Slice {
    int64_t first;
    int64_t step;
    int64_t count;
  };

  void sample();
  void cut_filters(int64_t blocks_wanted);
  void cut_images(int64_t tiles_wanted, int64_t fewest_positions);
  // Makes the zeros around these outputs' inputs part of the tile.
  void pad_by_copying(int axis, int64_t outputs);

  Geometry piece_;
  SmallVector<Slice, 3> samples_;
  Dims first_input_;  // of the first tile
  Dims input_shape_;
  Dims output_shape_;
  int cut_axis_ = 0;  // among the spatial ones
  int64_t image_groups_ = 1;
  int64_t bands_ = 1;
  int64_t blocks_ = 1;
  int64_t useful_threads_;
  bool skips_inputs_ = false;
  bool partitions_input_ = true;
};

}  // namespace dnnact::conv
