#include "ops/product/packed_weight.h"

#include "base/errors.h"
#include "ops/matrix.h"
#include "runtime/locks.h"

namespace dnnact {
namespace {

using product::WeightCopy;
using product::WeightFormat;

Layout checked(const Layout& layout, Packing packing) {
  check_packing(packing, layout.dtype, layout.shape);
  return dense_layout(layout.dtype, layout.shape, {});
}

// Of dense bfloat16 values.
bool are_finite(const View& values) {
  constexpr int16_t kExponent = 0x7f80;
  const auto* bits = reinterpret_cast<const int16_t*>(values.data);
  const int64_t count = element_count(values.shape);
  int16_t highest = 0;
#pragma omp simd reduction(max : highest)
  for (int64_t i = 0; i < count; ++i)
    highest = std::max(highest, static_cast<int16_t>(bits[i] & kExponent));
  return highest != kExponent;
}

// An infinity's bits are those of the largest finite number, plus one.
template <class Bits>
void saturate(const View& dense, Bits infinity) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  auto* bits = reinterpret_cast<Bits*>(dense.data);
  const int64_t count = element_count(dense.shape);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) bits[i] -= (bits[i] & kMagnitude) == infinity ? 1 : 0;
}

}  // namespace

void check_packing(Packing packing, DType dtype, const Dims& shape) {
  if (packing > Packing::kExact && dtype == DType::kFloat64)
    refuse(Fault::kType, "a float64 weight cannot be packed as ", name_of(packing),
           "; convert it to float32");
  if (packing == Packing::kInt8) quantized::check_shape(shape);
}

PackedWeight::PackedWeight(const View& source, Packing packing)
    : layout_(checked(source, packing)), packing_(packing) {
  if (packing == Packing::kInt8) {
    quantized_ = std::make_unique<quantized::QuantizedWeight>(source);
  } else {
    keep_plain(source);
  }
}

PackedWeight::PackedWeight(const Layout& layout, Packing packing, std::string_view stored)
    : layout_(checked(layout, packing)), packing_(packing) {
  if (stored.size() != static_cast<size_t>(stored_bytes()))
    refuse(Fault::kValue, "the number of bytes does not fit shape ", layout.shape);
  if (packing == Packing::kInt8) {
    quantized_ = std::make_unique<quantized::QuantizedWeight>(layout.shape, stored.data());
  } else {
    keep_plain({stored_layout(), const_cast<char*>(stored.data())});
  }
}

Layout PackedWeight::stored_layout() const {
  return dense_layout(packing_ == Packing::kBFloat16 ? DType::kBFloat16 : layout_.dtype,
                      layout_.shape, {});
}

void PackedWeight::keep_plain(const View& source) {
  copies_[0] = std::make_shared<WeightCopy>(WeightFormat{}, source, stored_layout().dtype,
                                            pool::Buffer::kLasting);
  if (packing_ == Packing::kBFloat16 && !are_finite(copies_[0]->plain()))
    refuse(Fault::kValue,
           "weight must be finite, but has a NaN, an infinity or a value too large for bfloat16");
}

int64_t PackedWeight::stored_bytes() const {
  if (packing_ == Packing::kInt8) return quantized::stored_bytes(layout_.shape);
  return element_count(layout_.shape) * size_of(stored_layout().dtype);
}

void PackedWeight::store(char* to) const {
  quantized_ ? quantized_->store(to) : copies()[0]->unpack({stored_layout(), to});
}

PackedWeight::Copies PackedWeight::copies() const {
  const std::lock_guard lock(locks().shared_code);
  return copies_;
}

void PackedWeight::unpack(const View& to) const {
  quantized_ ? quantized_->unpack(to) : copies()[0]->unpack(to);
  if (packing_ == Packing::kExact) return;
  // The weight was finite, but a rounded value may lie just beyond the range of its dtype.
  if (to.dtype == DType::kFloat32) return saturate<uint32_t>(to, 0x7f800000);
  saturate<uint16_t>(to, to.dtype == DType::kFloat16 ? 0x7c00 : 0x7f80);
}

std::shared_ptr<const WeightCopy> PackedWeight::in(const WeightFormat& format) const {
  const auto find = [&]() -> std::shared_ptr<const WeightCopy> {
    const std::lock_guard lock(locks().shared_code);
    for (const auto& copy : copies_) {
      if (copy && copy->format() == format) return copy;
    }
    return nullptr;
  };
  if (auto found = find()) return found;
  // So that no two threads make the same copy.
  const std::lock_guard alone(locks().compiler);
  if (auto found = find()) return found;

  Copies next = copies();
  const bool is_first = !quantized_ && next[0]->format().is_plain();
  std::optional<Temporary> unpacked;
  View source{layout_};
  if (quantized_) {
    source.packed = this;
  } else if (is_first) {
    source = next[0]->plain();
  } else {
    next[0]->unpack(source = unpacked.emplace(stored_layout().dtype, layout_.shape).view());
  }
  const auto made =
      std::make_shared<const WeightCopy>(format, source, source.dtype, pool::Buffer::kLasting);
  next[is_first ? 0 : 1] = made;
  const std::lock_guard lock(locks().shared_code);
  copies_.swap(next);
  return made;
}

}  // namespace dnnact
