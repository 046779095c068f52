// oneDNN's primitives for one block of a weight's rows. Plans share them by their sizes.
#pragma once

#include <array>
#include <string>
#include <tuple>

#include "cache/plan.h"
#include "ops/product/onednn/block_layout.h"

namespace dnnact::linear {

using Operands = dnnl::memory::data_type;  // f32, bf16 or s8

// An inner product of some rows with a block. Every array but the block is dense, in C order, and
// sums are float32, or int32 for s8.
class InnerProduct : public Code {
 public:
  using Name = std::tuple<int64_t, int64_t, int64_t, Operands>;  // rows, columns, depth
  explicit InnerProduct(Name name) : name_(std::move(name)) {}

  bool is_compiled(Pass pass) const { return compiled_[pass == Pass::kForward ? 0 : 1]; }
  // Backward's two primitives take forward's descriptor as their hint.
  void compile(Pass pass) const;
  std::string implementation() const { return forward_.descriptor.impl_info_str(); }
  // The same for any number of rows.
  const std::shared_ptr<const product::BlockLayout>& layout() const { return layout_; }

  void forward(const char* x, const char* block, char* sums) const;
  void backward_data(const char* dz, const char* block, char* sums) const;
  void backward_weights(const char* dz, const char* x, char* sums) const;

 private:
  const Name name_;
  mutable std::shared_ptr<const product::BlockLayout> layout_;
  mutable std::array<std::atomic<bool>, 2> compiled_{};
  mutable dnnl::memory::desc x_;
  mutable dnnl::memory::desc z_;
  mutable dnnl::memory::desc dweight_;
  mutable onednn::Primitive forward_;
  mutable onednn::Primitive backward_data_;
  mutable onednn::Primitive backward_weights_;
};

}  // namespace dnnact::linear
