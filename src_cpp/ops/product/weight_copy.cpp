#include "ops/product/weight_copy.h"

#include "base/rounding.h"
#include "ops/elementwise/copy.h"
#include "ops/product/packed_weight.h"
#include "runtime/meter.h"
#include "runtime/team.h"

namespace dnnact::product {
namespace {

constexpr int64_t kBytesPerThread = 64 << 10;

int64_t block_stride(const WeightFormat& format, const Layout& layout) {
  if (format.is_plain()) return element_count(layout.shape) * size_of(layout.dtype);
  return round_up<int64_t>(std::max(format.usual->bytes(), format.last->bytes()), 64);
}

}  // namespace

WeightCopy::WeightCopy(WeightFormat format, const View& weight, DType dtype,
                       pool::Buffer::Life life)
    : format_(std::move(format)),
      layout_(dense_layout(dtype, weight.shape, {})),
      count_(format_.is_plain() ? 1 : divide_up(weight.shape[0], format_.usual->rows())),
      stride_(block_stride(format_, layout_)),
      buffer_(count_ * stride_, life) {
  if (format_.is_plain()) {
    elementwise::copy(weight, plain());
    return;
  }
  Team(std::min(count_, count_ * stride_ / kBytesPerThread)).for_each(count_, [&](int64_t i) {
    format_of(i).reorder(weight, i * format_.usual->rows(), block(i));
  });
}

void WeightCopy::unpack(const View& to) const {
  if (format_.is_plain()) return elementwise::copy(plain(), to);
  Team(1).for_each(count_, [&](int64_t i) {
    format_of(i).restore(block(i), to, i * format_.usual->rows(), false);
  });
}

std::shared_ptr<const WeightCopy> in_format(const View& weight, const WeightFormat& format) {
  if (weight.packed != nullptr) return weight.packed->in(format);
  const meter::Stopwatch stopwatch(&Costs::reordering);
  return std::make_shared<WeightCopy>(format, weight, weight.dtype, pool::Buffer::kPooled);
}

}  // namespace dnnact::product
