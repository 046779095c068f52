// A weight's values in a format: in C order, or as blocks of rows that a backend has laid out.
#pragma once

#include <memory>

#include "base/view.h"
#include "runtime/pool.h"

namespace dnnact::product {

// How one block lies in memory. Equal formats are one object. A `weight` is the whole of it, in any
// layout and dtype, and the block is filled up with zeros beyond its last row.
class BlockFormat {
 public:
  virtual ~BlockFormat() = default;

  virtual int64_t rows() const = 0;
  virtual int64_t bytes() const = 0;
  virtual void reorder(const View& weight, int64_t first_row, char* block) const = 0;
  virtual void restore(const char* block, const View& weight, int64_t first_row,
                       bool accumulate) const = 0;
};

struct WeightFormat {
  bool is_plain() const { return usual == nullptr; }
  bool operator==(const WeightFormat& other) const {
    return usual == other.usual && last == other.last;
  }

  std::shared_ptr<const BlockFormat> usual;  // null for C order
  std::shared_ptr<const BlockFormat> last;
};

class WeightCopy {
 public:
  // `dtype` is for the plain format.
  WeightCopy(WeightFormat format, const View& weight, DType dtype, pool::Buffer::Life life);

  const WeightFormat& format() const { return format_; }
  char* block(int64_t index) const { return buffer_.data() + index * stride_; }
  // If the format is plain.
  View plain() const { return {layout_, buffer_.data()}; }
  void unpack(const View& to) const;

 private:
  const BlockFormat& format_of(int64_t block) const {
    return block + 1 < count_ ? *format_.usual : *format_.last;
  }

  const WeightFormat format_;
  const Layout layout_;
  const int64_t count_;
  const int64_t stride_;
  const pool::Buffer buffer_;
};

// The copy that a packed weight keeps, or else one for this call.
std::shared_ptr<const WeightCopy> in_format(const View& weight, const WeightFormat& format);

}  // namespace dnnact::product
