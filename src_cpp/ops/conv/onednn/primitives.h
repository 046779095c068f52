// oneDNN's primitives for one piece of a convolution. Plans share them by its sizes.
#pragma once

#include <array>
#include <string>

#include "ops/conv/problem.h"
#include "ops/product/onednn/block_layout.h"

namespace dnnact::conv {

// Images are dense and channels-last. Only forward's x and weight may be other than float32.
class Convolution : public Code {
 public:
  using Name = std::vector<int64_t>;
  explicit Convolution(const Name& name);
  static std::shared_ptr<const Convolution> find(const Geometry& piece, DType dtype);

  bool is_compiled(Pass pass) const { return compiled_[pass == Pass::kForward ? 0 : 1]; }
  // Backward's two primitives take forward's descriptor as their hint.
  void compile(Pass pass) const;
  std::string implementation() const;

  // A primitive, and the layout that it has chosen for the weight or its gradient.
  struct Kernel {
    onednn::Primitive primitive;
    std::shared_ptr<const BlockLayout> layout;
  };
  DType dtype() const { return dtype_; }
  WeightFormat forward_format() const { return {forward_.layout, forward_.layout}; }
  WeightFormat backward_format() const { return {data_.layout, data_.layout}; }
  const BlockLayout& gradient_layout() const { return *weights_.layout; }

  void forward(const char* x, const char* block, const char* bias, char* sums) const;
  void backward_data(const char* dz, const char* block, char* dx) const;
  void backward_weights(const char* dz, const char* x, char* dweight) const;

 private:
  DType dtype_;
  Geometry piece_;
  mutable std::array<std::atomic<bool>, 2> compiled_{};
  mutable dnnl::memory::desc x_;
  mutable dnnl::memory::desc float_x_;
  mutable dnnl::memory::desc z_;
  mutable dnnl::memory::desc bias_;
  mutable Kernel forward_;
  mutable Kernel data_;
  mutable Kernel weights_;
};

}  // namespace dnnact::conv
