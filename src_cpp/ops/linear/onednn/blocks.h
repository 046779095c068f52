// A weight as blocks of rows in oneDNN's layout, each of which is one thread's work.
#pragma once

#include <memory>

#include "ops/linear/onednn/primitives.h"
#include "ops/matrix.h"
#include "ops/packed_weight.h"

namespace dnnact::linear {

// How a weight is cut. That depends on its shape alone, so one packed copy serves every call.
class Blocks {
 public:
  // `dtype` is float32 or bfloat16.
  Blocks(int64_t columns, int64_t depth, DType dtype);

  DType dtype() const { return dtype_; }
  int64_t count() const { return count_; }
  int64_t depth() const { return depth_; }
  Range columns_of(int64_t block) const {
    return {block * width_, std::min(width_, columns_ - block * width_)};
  }
  // The last block may be narrower, and then has a layout of its own.
  int kind_of(int64_t block) const { return block + 1 == count_ ? 1 : 0; }
  const std::shared_ptr<const BlockLayout>& layout(int kind) const { return layouts_[kind]; }
  BlockLayout::Name name(int kind) const {
    return {columns_of(kind == 0 ? 0 : count_ - 1).count, depth_, dtype_};
  }

  // These need compiled layouts.
  int64_t block_bytes() const;
  // `plain` is the block's rows of the weight, in any layout and dtype.
  void reorder(const Matrix& plain, int64_t block, char* to) const;

 private:
  int64_t columns_;
  int64_t depth_;
  DType dtype_;
  int64_t width_;
  int64_t count_;
  std::shared_ptr<const BlockLayout> layouts_[2];
};

class BlockedStorage : public PackedWeight::Storage {
 public:
  BlockedStorage(const Blocks& blocks, const Matrix& plain);

  const Blocks& blocks() const { return blocks_; }
  char* block(int64_t index) const { return buffer_.data() + index * block_bytes_; }
  // In the blocks' dtype, and valid until this thread's next call.
  Matrix restored(int64_t index) const;
  void unpack(const View& to) const override;

 private:
  const Blocks blocks_;
  const int64_t block_bytes_;
  const pool::Buffer buffer_;
};

// One thread's way to the blocks of a weight: where they lie, or else reordered one at a time.
class BlockReader {
 public:
  // `packed` is null for a plain weight.
  BlockReader(const Blocks& blocks, const View& weight, const BlockedStorage* packed);
  const char* block(int64_t index);

 private:
  const Blocks& blocks_;
  const BlockedStorage* packed_;
  Matrix plain_;
  char* buffer_ = nullptr;
  int64_t held_ = -1;
};

}  // namespace dnnact::linear
