#include "ops/quantized/weight.h"

#include <cmath>
#include <cstring>

#include "base/errors.h"

namespace dnnact::quantized {
namespace {

constexpr int64_t kItemsPerThread = 32 << 10;

int64_t scale_bytes(int64_t columns) {
  return round_up<int64_t>(columns * size_of(DType::kFloat32), 64);
}

uint32_t group_of_offsets() { return kernels().offset * 0x01010101U; }

void copy_group(const void* from, void* to, uint32_t offsets) {
  uint32_t group = 0;
  std::memcpy(&group, from, kGroup);
  group ^= offsets;
  std::memcpy(to, &group, kGroup);
}

// The sums are integers, and so exact.
void rotate_back(const int8_t* values, float scale, float* to) {
  int32_t x[kRotated];
  std::copy_n(values, kRotated, x);
  for (int gap = 1; gap < kRotated; gap *= 2) {
    for (int first = 0; first < kRotated; first += 2 * gap) {
      for (int i = first; i < first + gap; ++i)
        x[i] += std::exchange(x[i + gap], x[i] - x[i + gap]);
    }
  }
  for (int i = 0; i < kRotated; ++i)
    to[i] = static_cast<float>((kSigns >> i & 1) != 0 ? -x[i] : x[i]) * (scale / kRotated);
}

}  // namespace

void check_shape(const Dims& weight) {
  if (weight.size() != 2)
    refuse(Fault::kValue, "int8 takes a weight of shape (N, K), got ", weight);
  if (weight[1] > kMostDepth)
    refuse(Fault::kValue, "int8 takes a weight whose K is at most 131,072, got shape ", weight);
  element_count({weight[0], padded_depth(weight[1]) + kRotated});  // refuses what cannot be counted
}

QuantizedWeight::QuantizedWeight(const Dims& shape)
    : columns_(shape[0]),
      padded_(padded_depth(shape[1])),
      width_(kernels().strip),
      buffer_(scale_bytes(columns_) + round_up(columns_, width_) * padded_, pool::Buffer::kLasting),
      strips_(buffer_.data() + scale_bytes(columns_)) {}

template <class Work>
void QuantizedWeight::for_each_strip(const Work& work) const {
  Team(columns_ * padded_ / kItemsPerThread).for_each(divide_up(columns_, width_), [&](int64_t i) {
    work(Range{i * width_, std::min(width_, columns_ - i * width_)});
  });
}

QuantizedWeight::QuantizedWeight(const View& source) : QuantizedWeight(source.shape) {
  const Matrix matrix = as_matrix(source).value_or(Matrix{});
  auto* own_scales = reinterpret_cast<float*>(buffer_.data());
  for_each_strip([&](Range rows) {
    const pool::Buffer values(rows.count * padded_);
    std::vector<RowFacts> facts(rows.count);
    const Rows made{reinterpret_cast<int8_t*>(values.data()), padded_, facts.data(), nullptr, 0};
    quantize(matrix.part(rows, {0, matrix.columns}), made);
    write(rows, made.values);
    // Both rows of a product were divided by kRotated, and the rotation multiplies it by that once.
    for (int64_t i = 0; i < rows.count; ++i) own_scales[rows.first + i] = facts[i].scale * kRotated;
  });
  const float* bad =
      std::find_if(scales(), scales() + columns_, [](float s) { return std::isnan(s); });
  if (bad != scales() + columns_)
    refuse(Fault::kValue, "weight must be finite, but row ", bad - scales(),
           " has a NaN or an infinity");
}

QuantizedWeight::QuantizedWeight(const Dims& shape, const char* stored) : QuantizedWeight(shape) {
  const int64_t count = columns_ * padded_;
  std::copy_n(stored + count, columns_ * sizeof(float), buffer_.data());
  const auto is_fit = [](float scale) { return scale >= 0 && std::isfinite(scale); };
  if (!std::all_of(scales(), scales() + columns_, is_fit) ||
      std::memchr(stored, INT8_MIN, count) != nullptr)
    refuse(Fault::kValue, "a value or a scale is out of range");
  const auto* values = reinterpret_cast<const int8_t*>(stored);
  for_each_strip([&](Range rows) { write(rows, values + rows.first * padded_); });
}

void QuantizedWeight::store(char* to) const {
  for_each_strip(
      [&](Range rows) { read(rows, reinterpret_cast<int8_t*>(to) + rows.first * padded_); });
  std::copy_n(buffer_.data(), columns_ * sizeof(float), to + columns_ * padded_);
}

void QuantizedWeight::write(Range rows, const int8_t* from) const {
  constexpr int8_t kZeros[kRotated] = {};
  const uint32_t offsets = group_of_offsets();
  for (int64_t k = 0; k < padded_; k += kRotated) {
    for (int64_t row = 0; row < width_; ++row) {
      const int8_t* values = row < rows.count ? from + row * padded_ + k : kZeros;
      char* to = strip(rows.first, k) + row * kGroup;
      for (int64_t i = 0, width = width_; i < kRotated; i += kGroup)
        copy_group(values + i, to + i * width, offsets);
    }
  }
}

void QuantizedWeight::read(Range rows, int8_t* to) const {
  const uint32_t offsets = group_of_offsets();
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row, to += padded_) {
    const char* from = strip(row / width_ * width_, 0) + row % width_ * kGroup;
    for (int64_t k = 0; k < padded_; k += kGroup) copy_group(from + k * width_, to + k, offsets);
  }
}

void QuantizedWeight::unpack(const View& to) const {
  const Matrix result = as_matrix(to).value_or(Matrix{});
  for_each_strip([&](Range rows) {
    std::vector<int8_t> values(padded_);
    std::vector<float> floats(padded_);
    for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
      read({row, 1}, values.data());
      for (int64_t k = 0; k < padded_; k += kRotated)
        rotate_back(&values[k], scales()[row], &floats[k]);
      copy(
          Matrix::dense(reinterpret_cast<char*>(floats.data()), DType::kFloat32, 1, result.columns),
          result.part({row, 1}, {0, result.columns}));
    }
  });
}

}  // namespace dnnact::quantized
