#include "ops/linear/onednn/primitives.h"

#include "cache/shared_code.h"

namespace dnnact::linear {
namespace {

using dnnl::memory;
using Forward = dnnl::inner_product_forward::primitive_desc;

// oneDNN chooses its widest blocks for this many rows, and those serve any other number well.
constexpr int64_t kUsualRows = 128;
// An inner product has a kernel for each combination of tails.
constexpr size_t kBytesPerProduct = 8 * onednn::kBytesPerPrimitive;

memory::desc matrix(int64_t rows, int64_t columns, DType dtype,
                    memory::format_tag tag = memory::format_tag::ab) {
  return {{rows, columns}, onednn::data_type(dtype), tag};
}

Forward describe(const memory::desc& x, const memory::desc& weight, const memory::desc& z) {
  return {onednn::engine(), dnnl::prop_kind::forward_training, x, weight, z, onednn::shareable()};
}

}  // namespace

void BlockLayout::compile() const {
  onednn::compile([this] {
    if (compiled_) return;
    const auto [columns, depth, dtype] = name_;
    plain_ = matrix(columns, depth, dtype);
    blocked_ = describe(matrix(kUsualRows, depth, dtype),
                        matrix(columns, depth, dtype, memory::format_tag::any),
                        matrix(kUsualRows, columns, DType::kFloat32))
                   .weights_desc();
    reorder_ = onednn::reorder(plain_, blocked_);
    restore_ = onednn::reorder(blocked_, plain_);
    bytes = 2 * onednn::kBytesPerPrimitive;
    compiled_ = true;
  });
}

void BlockLayout::reorder(const char* plain, char* blocked) const {
  reorder_({{DNNL_ARG_FROM, plain_, plain}, {DNNL_ARG_TO, blocked_, blocked}});
}

void BlockLayout::restore(const char* blocked, char* plain) const {
  restore_({{DNNL_ARG_FROM, blocked_, blocked}, {DNNL_ARG_TO, plain_, plain}});
}

InnerProduct::InnerProduct(const Name& name)
    : name_(name), layout_(find_or_make<BlockLayout>(std::get<1>(name))) {}

void InnerProduct::compile(Pass pass) const {
  if (!layout_->is_compiled()) layout_->compile();
  onednn::compile([this, pass] {
    const int64_t rows = std::get<0>(name_);
    const auto [columns, depth, dtype] = std::get<1>(name_);
    if (!compiled_[0]) {
      x_ = matrix(rows, depth, dtype);
      z_ = matrix(rows, columns, DType::kFloat32);
      forward_ = onednn::Primitive(describe(x_, layout_->blocked(), z_));
      bytes += kBytesPerProduct;
      compiled_[0] = true;
    }
    if (is_compiled(pass)) return;
    const Forward hint(forward_.descriptor.get());
    dweight_ = matrix(columns, depth, DType::kFloat32);
    backward_data_ = onednn::Primitive(dnnl::inner_product_backward_data::primitive_desc(
        onednn::engine(), x_, layout_->blocked(), z_, hint, onednn::shareable()));
    backward_weights_ = onednn::Primitive(dnnl::inner_product_backward_weights::primitive_desc(
        onednn::engine(), x_, dweight_, z_, hint, onednn::shareable()));
    bytes += 2 * kBytesPerProduct;
    compiled_[1] = true;
  });
}

void InnerProduct::forward(const char* x, const char* block, char* sums) const {
  forward_({{DNNL_ARG_SRC, x_, x},
            {DNNL_ARG_WEIGHTS, layout_->blocked(), block},
            {DNNL_ARG_DST, z_, sums}});
}

void InnerProduct::backward_data(const char* dz, const char* block, char* sums) const {
  backward_data_({{DNNL_ARG_DIFF_DST, z_, dz},
                  {DNNL_ARG_WEIGHTS, layout_->blocked(), block},
                  {DNNL_ARG_DIFF_SRC, x_, sums}});
}

void InnerProduct::backward_weights(const char* dz, const char* x, char* sums) const {
  backward_weights_({{DNNL_ARG_DIFF_DST, z_, dz},
                     {DNNL_ARG_SRC, x_, x},
                     {DNNL_ARG_DIFF_WEIGHTS, dweight_, sums}});
}

}  // namespace dnnact::linear
