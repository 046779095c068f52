#include "ops/linear/onednn/primitives.h"

namespace dnnact::linear {
namespace {

using dnnl::memory;
using Forward = dnnl::inner_product_forward::primitive_desc;

// oneDNN would choose another layout for each number of rows. The one for this many has its widest
// blocks, and serves any other number well.
constexpr int64_t kUsualRows = 128;
// An inner product has a kernel for each combination of tails.
constexpr size_t kBytesPerProduct = 8 * onednn::kBytesPerPrimitive;

memory::desc matrix(int64_t rows, int64_t columns, memory::data_type type,
                    memory::format_tag tag = memory::format_tag::ab) {
  return {{rows, columns}, type, tag};
}

Forward describe(const memory::desc& x, const memory::desc& weight, const memory::desc& z) {
  const auto kind = x.get_data_type() == Operands::s8 ? dnnl::prop_kind::forward_inference
                                                      : dnnl::prop_kind::forward_training;
  return {onednn::engine(), kind, x, weight, z, onednn::shareable()};
}

}  // namespace

void InnerProduct::compile(Pass pass) const {
  onednn::compile([this, pass] {
    const auto [rows, columns, depth, dtype] = name_;
    if (!compiled_[0]) {
      const auto sums = dtype == Operands::s8 ? memory::data_type::s32 : memory::data_type::f32;
      const Forward usual = describe(matrix(kUsualRows, depth, dtype),
                                     matrix(columns, depth, dtype, memory::format_tag::any),
                                     matrix(kUsualRows, columns, sums));
      layout_ = product::BlockLayout::find(usual.weights_desc(), {columns, depth});
      x_ = matrix(rows, depth, dtype);
      z_ = matrix(rows, columns, sums);
      forward_ = onednn::Primitive(describe(x_, layout_->blocked(), z_));
      bytes += kBytesPerProduct;
      compiled_[0] = true;
    }
    if (is_compiled(pass)) return;
    const Forward hint(forward_.descriptor.get());
    dweight_ = matrix(columns, depth, memory::data_type::f32);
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
