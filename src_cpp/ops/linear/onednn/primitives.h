// oneDNN's primitives for one block of a weight's rows. Plans share them by their sizes.
#pragma once

#include <array>
#include <string>
#include <tuple>

#include "cache/plan.h"
#include "onednn/engine.h"

namespace dnnact::linear {

// The layout of a block, and the ways into and out of it. Left to itself, oneDNN would choose
// another for each number of rows.
class BlockLayout : public Code {
 public:
  using Name = std::tuple<int64_t, int64_t, DType>;  // columns, depth
  explicit BlockLayout(const Name& name) : name_(name) {}

  bool is_compiled() const { return compiled_; }
  void compile() const;

  const dnnl::memory::desc& blocked() const { return blocked_; }
  // `plain` is dense, in C order.
  void reorder(const char* plain, char* blocked) const;
  void restore(const char* blocked, char* plain) const;

 private:
  const Name name_;
  mutable std::atomic<bool> compiled_{false};
  mutable dnnl::memory::desc plain_;
  mutable dnnl::memory::desc blocked_;
  mutable onednn::Primitive reorder_;
  mutable onednn::Primitive restore_;
};

// An inner product of some rows with a block. Every array but the block is dense, in C order, and
// sums are float32.
class InnerProduct : public Code {
 public:
  using Name = std::tuple<int64_t, BlockLayout::Name>;  // rows
  explicit InnerProduct(const Name& name);

  bool is_compiled(Pass pass) const { return compiled_[pass == Pass::kForward ? 0 : 1]; }
  // Backward's two primitives take forward's descriptor as their hint.
  void compile(Pass pass) const;
  std::string implementation() const { return forward_.descriptor.impl_info_str(); }

  void forward(const char* x, const char* block, char* sums) const;
  void backward_data(const char* dz, const char* block, char* sums) const;
  void backward_weights(const char* dz, const char* x, char* sums) const;

 private:
  const Name name_;
  const std::shared_ptr<const BlockLayout> layout_;
  mutable std::array<std::atomic<bool>, 2> compiled_{};
  mutable dnnl::memory::desc x_;
  mutable dnnl::memory::desc z_;
  mutable dnnl::memory::desc dweight_;
  mutable onednn::Primitive forward_;
  mutable onednn::Primitive backward_data_;
  mutable onednn::Primitive backward_weights_;
};

}  // namespace dnnact::linear
