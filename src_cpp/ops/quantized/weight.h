// A weight in int8, in the strips that this process's kernels read.
#pragma once

#include "ops/quantized/rows.h"

namespace dnnact::quantized {

// 127 * 127 times this still fits in 32 bits.
constexpr int64_t kMostDepth = 131072;

// Refuses one that int8 cannot take.
void check_shape(const Dims& weight);
// Of a weight's values in C order, and then its scales. The other functions take checked shapes
// too.
inline int64_t stored_bytes(const Dims& weight) {
  return weight[0] * (padded_depth(weight[1]) + size_of(DType::kFloat32));
}

// Its rows are the product's columns. Row n stands for the inverse rotation of its values, times
// scales()[n] / kRotated.
class QuantizedWeight {
 public:
  // Refuses a weight that is not finite.
  explicit QuantizedWeight(const View& source);
  // From what `store` gave, on any machine. Refuses values that it cannot have given.
  QuantizedWeight(const Dims& shape, const char* stored);

  int64_t columns() const { return columns_; }
  int64_t padded() const { return padded_; }
  const float* scales() const { return reinterpret_cast<const float*>(buffer_.data()); }
  // At a column that begins one, and a depth that begins a group.
  char* strip(int64_t column, int64_t depth) const {
    return strips_ + column * padded_ + depth * width_;
  }

  // The values of some rows, in C order.
  void read(Range rows, int8_t* to) const;
  void store(char* to) const;
  // Into a dense array in C order.
  void unpack(const View& to) const;

 private:
  explicit QuantizedWeight(const Dims& shape);
  void write(Range rows, const int8_t* from) const;
  // Calls work(rows) for the rows of each strip, on a team.
  template <class Work>
  void for_each_strip(const Work& work) const;

  const int64_t columns_;
  const int64_t padded_;
  const int64_t width_;
  const pool::Buffer buffer_;
  char* const strips_;
};

}  // namespace dnnact::quantized
