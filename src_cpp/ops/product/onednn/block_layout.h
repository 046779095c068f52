// A layout that oneDNN has chosen for a block of a weight, and the ways into and out of it.
#pragma once

#include <vector>

#include "onednn/engine.h"
#include "ops/product/weight_copy.h"

namespace dnnact::product {

class BlockLayout final : public BlockFormat {
 public:
  using Name = std::vector<int64_t>;
  explicit BlockLayout(const Name& /*name*/) {}
  // Within onednn::compile. `shape` is the block's, as a part of the weight. A block of int8 is
  // filled from a packed weight, and never restored.
  static std::shared_ptr<const BlockLayout> find(const dnnl::memory::desc& blocked,
                                                 const Dims& shape);

  const dnnl::memory::desc& blocked() const { return blocked_; }
  int64_t rows() const override { return shape_[0]; }
  int64_t bytes() const override { return static_cast<int64_t>(blocked_.get_size()); }
  void reorder(const View& weight, int64_t first_row, char* block) const override;
  void restore(const char* block, const View& weight, int64_t first_row,
               bool accumulate) const override;

 private:
  bool is_int8() const { return blocked_.get_data_type() == dnnl::memory::data_type::s8; }
  // Unless it is int8.
  DType dtype() const { return onednn::dtype_of(blocked_.get_data_type()); }

  mutable Dims shape_;
  mutable dnnl::memory::desc plain_;
  mutable dnnl::memory::desc blocked_;
  mutable onednn::Primitive reorder_;
  mutable onednn::Primitive restore_;
};

}  // namespace dnnact::product
