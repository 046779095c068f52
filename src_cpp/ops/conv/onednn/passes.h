// The three products of a convolution, as tasks of a team. Images have their channels last.
#pragma once

#include "ops/conv/ending.h"
#include "ops/conv/onednn/primitives.h"
#include "ops/conv/tiling.h"

namespace dnnact::conv {

void forward(const Tiling& tiling, const Convolution& convolution, const View& x,
             const View& weight, const Ending& ending);

// dz is the gradient of the activation's argument. The batch is not empty.
void backward_data(const Tiling& tiling, const Convolution& convolution, const View& dz,
                   const View& weight, const View& dx, bool accumulate);
void backward_weights(const Tiling& tiling, const Convolution& convolution, const View& dz,
                      const View& x, const View& dweight, bool accumulate);

}  // namespace dnnact::conv
