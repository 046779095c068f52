#include "ops/linear/int8_plan.h"

#include "base/errors.h"
#include "ops/linear/cpu/blocking.h"

namespace dnnact::linear {
namespace {

bool only_adds_floats(const Epilogue& epilogue) {
  const auto is_float = [](const Matrix& m) {
    return m.data == nullptr || m.dtype == DType::kFloat32;
  };
  return epilogue.activation == nullptr && epilogue.kept.data == nullptr &&
         is_float(epilogue.out) && is_float(epilogue.addend) && is_float(epilogue.bias);
}

}  // namespace

void Int8Plan::check(Pass pass) const {
  if (pass != Pass::kForward)
    refuse(Fault::kUnsupported, "an int8 weight is for inference; pass the original for gradients");
}

int64_t Int8Plan::useful_threads() const {
  return linear::useful_threads(rows_, columns_, depth_) / 2;
}

Int8Ending::Int8Ending(const quantized::QuantizedWeight& weight, const Epilogue& epilogue)
    : weight_(weight), epilogue_(epilogue), is_fused_(only_adds_floats(epilogue)) {}

quantized::Scaling Int8Ending::scaling(const Matrix& sums, int64_t row, int64_t column) const {
  const float* scales = weight_.scales() + column;
  if (!is_fused_) return {scales, nullptr, nullptr, 0, sums.data, sums.row_stride, sums.columns};
  const auto& [compute, out, addend, bias, kept, activation, reals] = epilogue_;
  return {scales,
          bias.data != nullptr ? bias.at(0, column) : nullptr,
          addend.data != nullptr ? addend.at(row, column) : nullptr,
          addend.row_stride,
          out.at(row, column),
          out.row_stride,
          sums.columns};
}

void Int8Ending::finish(const Matrix& sums, int64_t row, int64_t column) const {
  if (is_fused_) return;
  if (epilogue_.compute == sums.dtype) return epilogue_(sums, row, column);
  const Temporary wide(epilogue_.compute, {sums.rows, sums.columns});  // for a float64 addend
  copy(sums, wide.matrix());
  epilogue_(wide.matrix(), row, column);
}

}  // namespace dnnact::linear
