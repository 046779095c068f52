// A box laid over an array, beyond whose edges it holds zeros. Primitives see only dense boxes.
#pragma once

#include "base/view.h"
#include "runtime/pool.h"

namespace dnnact::product {

class Window {
 public:
  Window(const View& array, const Dims& first, const Dims& shape);

  // The array's elements in the box.
  const View& inside() const { return inside_; }
  // Where those lie in a copy of the whole box, in C order.
  View inside_of(char* copy, DType dtype) const;

  // Null unless the box lies in the array just as such a copy would.
  char* in_place(DType dtype) const;
  // The box in place, or else a copy of it.
  char* read(DType dtype, pool::Scratch& scratch) const;

 private:
  View inside_;
  Dims shape_;
  Dims lead_;  // how far into the box the array starts
};

}  // namespace dnnact::product
