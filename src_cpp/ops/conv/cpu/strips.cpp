#include "ops/conv/cpu/strips.h"

#include <algorithm>
#include <cstring>

#include "cache/shared_code.h"
#include "ops/conv/simd/kernel_set.h"
#include "ops/elementwise/copy.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;

class Strip final : public product::BlockFormat {
 public:
  explicit Strip(int64_t depth) : depth_(depth) {}

  int64_t rows() const override { return kernels_for(kFloat).strip; }
  int64_t bytes() const override { return depth_ * rows() * size_of(kFloat); }
  void reorder(const View& weight, int64_t first_row, char* block) const override {
    const View own = filters_of(weight, first_row);
    if (own.shape[0] < rows()) std::memset(block, 0, bytes());
    elementwise::copy_alone(own, in(block, own.shape));
  }
  void restore(const char* block, const View& weight, int64_t first_row,
               bool accumulate) const override {
    const View own = filters_of(weight, first_row);
    elementwise::copy_alone(in(const_cast<char*>(block), own.shape), own, accumulate);
  }

 private:
  View filters_of(View weight, int64_t first) const {
    weight.data += first * weight.strides[0];
    weight.shape[0] = std::min(rows(), weight.shape[0] - first);
    return weight;
  }
  View in(char* block, const Dims& shape) const {
    View view{{kFloat, shape, Dims(shape.size(), size_of(kFloat))}, block};
    view.strides[1] *= rows();
    int64_t stride = view.strides[1] * shape[1];
    for (int axis = shape.size() - 1; axis > 1; --axis) {
      view.strides[axis] = stride;
      stride *= shape[axis];
    }
    return view;
  }

  int64_t depth_;
};

}  // namespace

std::shared_ptr<const product::WeightCopy> in_strips(const View& weight) {
  const std::shared_ptr<const Strip> format =
      find_or_make<Strip>(element_count(weight.shape) / weight.shape[0]);
  return product::in_format(weight, {format, format});
}

}  // namespace dnnact::conv
