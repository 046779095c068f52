// A weight as blocks of filters in a layout that oneDNN has chosen.
#pragma once

#include <memory>
#include <vector>

#include "base/rounding.h"
#include "onednn/engine.h"
#include "ops/conv/problem.h"
#include "runtime/pool.h"

namespace dnnact::conv {

// A block's layout, and the ways into and out of it. Equal layouts are one object.
class BlockLayout {
 public:
  using Name = std::vector<int64_t>;
  explicit BlockLayout(const Name& /*name*/) {}
  // Within onednn::compile.
  static std::shared_ptr<const BlockLayout> find(const dnnl::memory::desc& blocked,
                                                 const Dims& shape, DType dtype);

  const dnnl::memory::desc& blocked() const { return blocked_; }
  int64_t bytes() const { return static_cast<int64_t>(blocked_.get_size()); }
  int64_t blocks_of(const View& weight) const { return divide_up(weight.shape[0], shape_[0]); }

  // `weight` is all of it, in any layout and dtype.
  void reorder(const View& weight, int64_t block, char* to) const;
  void restore(const char* from, const View& weight, int64_t block, bool accumulate) const;

 private:
  mutable Dims shape_;
  mutable DType dtype_{};
  mutable dnnl::memory::desc plain_;
  mutable dnnl::memory::desc blocked_;
  mutable onednn::Primitive reorder_;
  mutable onednn::Primitive restore_;
};

// All the blocks.
class Reordered {
 public:
  Reordered(std::shared_ptr<const BlockLayout> layout, const View& weight, pool::Buffer::Life life);

  const BlockLayout& layout() const { return *layout_; }
  char* block(int64_t index) const { return buffer_.data() + index * stride_; }

 private:
  const std::shared_ptr<const BlockLayout> layout_;
  const int64_t stride_;
  const pool::Buffer buffer_;
};

// The copy that a packed weight keeps, or else one for this call.
std::shared_ptr<const Reordered> in_layout(const View& weight,
                                           const std::shared_ptr<const BlockLayout>& layout);

}  // namespace dnnact::conv
