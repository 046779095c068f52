#include "ops/product/window.h"

#include <algorithm>
#include <cstring>

#include "ops/elementwise/copy.h"

namespace dnnact::product {

Window::Window(const View& array, const Dims& first, const Dims& shape)
    : inside_(array), shape_(shape), lead_(shape.size(), 0) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = std::clamp<int64_t>(first[axis], 0, array.shape[axis]);
    const int64_t end = std::clamp<int64_t>(first[axis] + shape[axis], 0, array.shape[axis]);
    inside_.shape[axis] = end - start;
    if (end == start) continue;
    inside_.data += start * array.strides[axis];
    lead_[axis] = start - first[axis];
  }
}

View Window::inside_of(char* copy, DType dtype) const {
  View view{dense_layout(dtype, shape_, {}), copy};
  view.shape = inside_.shape;
  for (int axis = 0; axis < shape_.size(); ++axis) view.data += lead_[axis] * view.strides[axis];
  return view;
}

char* Window::in_place(DType dtype) const {
  return inside_.shape == shape_ && is_dense(inside_, dtype) ? inside_.data : nullptr;
}

char* Window::read(DType dtype, pool::Scratch& scratch) const {
  if (char* data = in_place(dtype)) return data;
  const int64_t bytes = element_count(shape_) * size_of(dtype);
  char* copy = scratch.take(bytes);
  if (inside_.shape != shape_) std::memset(copy, 0, bytes);
  elementwise::copy_alone(inside_, inside_of(copy, dtype));
  return copy;
}

}  // namespace dnnact::product
