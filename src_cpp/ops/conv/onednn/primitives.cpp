#include "ops/conv/onednn/primitives.h"

#include <cstring>

#include "cache/shared_code.h"

namespace dnnact::conv {
namespace {

using dnnl::memory;
using Forward = dnnl::convolution_forward::primitive_desc;

constexpr DType kFloat = DType::kFloat32;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;
// A convolution has a kernel for each combination of tails and paddings.
constexpr size_t kBytesPerConvolution = 8 * onednn::kBytesPerPrimitive;

// `shape` has the channels last, as the memory does.
memory::desc images(const Dims& shape, DType dtype) {
  using Tag = memory::format_tag;
  constexpr Tag kTags[] = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  memory::dims dims{shape[0], shape.back()};
  dims.insert(dims.end(), shape.begin() + 1, shape.end() - 1);
  return {dims, onednn::data_type(dtype), kTags[shape.size() - 3]};
}

memory::desc any_weight(const Geometry& piece, DType dtype) {
  const Dims shape = piece.weight_shape();
  memory::dims dims(shape.begin(), shape.end());
  if (piece.groups > 1) {
    dims[0] /= piece.groups;
    dims.insert(dims.begin(), piece.groups);
  }
  return {dims, onednn::data_type(dtype), memory::format_tag::any};
}

bool has_in_name(const onednn::Primitive& primitive, const char* word) {
  return std::strstr(primitive.descriptor.impl_info_str(), word) != nullptr;
}

bool is_reference(const onednn::Primitive& primitive) { return has_in_name(primitive, "ref"); }

}  // namespace

std::shared_ptr<const Convolution> Convolution::find(const Geometry& piece, DType dtype) {
  Name name{static_cast<int64_t>(dtype), piece.batch, piece.channels, piece.filters, piece.groups};
  for (const Axis& a : piece.axes)
    name.insert(name.end(), {a.input, a.kernel, a.stride, a.dilation, a.before, a.after});
  return find_or_make<Convolution>(name);
}

Convolution::Convolution(const Name& name)
    : dtype_(static_cast<DType>(name[0])), piece_{name[1], name[2], name[3], name[4], {}} {
  for (auto a = name.begin() + 5; a != name.end(); a += 6)
    piece_.axes.push_back({a[0], a[1], a[2], a[3], a[4], a[5]});
}

void Convolution::compile(Pass pass) const {
  Geometry piece = piece_;
  // oneDNN's depthwise kernels take only two spatial axes, and its others are 20 times as slow.
  if (piece.axes.size() == 1 && piece.is_depthwise())
    piece.axes = {{1, 1, 1, 1, 0, 0}, piece_.axes[0]};
  memory::dims strides, gaps, before, after;
  for (const Axis& axis : piece.axes) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.before);
    after.push_back(axis.after);
  }
  const auto make = [this](const dnnl::primitive_desc_base& described, const memory::desc& weight) {
    Kernel kernel{onednn::Primitive(described), BlockLayout::find(weight, piece_.weight_shape())};
    bytes += kBytesPerConvolution;
    return kernel;
  };
  onednn::compile([&] {
    const dnnl::engine& cpu = onednn::engine();
    if (!compiled_[0]) {
      x_ = images(piece.input_shape(), dtype_);
      z_ = images(piece.output_shape(), kFloat);
      bias_ = onednn::dense({piece.filters});
      const Forward described(cpu, dnnl::prop_kind::forward_inference, kDirect, x_,
                              any_weight(piece, dtype_), bias_, z_, strides, gaps, before, after,
                              onednn::shareable());
      forward_ = make(described, described.weights_desc());
      // oneDNN 3.2 may read beyond the copy of the input that it makes for AMX.
      if (onednn::Primitive& own = forward_.primitive; has_in_name(own, "amx"))
        own.spare_bytes = 2 * static_cast<int64_t>(own.scratchpad.get_size());
      compiled_[0] = true;
    }
    if (is_compiled(pass)) return;
    const Forward hint(forward_.primitive.descriptor.get());
    float_x_ = images(piece.input_shape(), kFloat);
    const memory::desc weight = any_weight(piece, kFloat);
    const dnnl::convolution_backward_data::primitive_desc data(cpu, kDirect, float_x_, weight, z_,
                                                               strides, gaps, before, after, hint,
                                                               onednn::shareable());
    const dnnl::convolution_backward_weights::primitive_desc weights(
        cpu, kDirect, float_x_, weight, z_, strides, gaps, before, after, hint,
        onednn::shareable());
    data_ = make(data, data.weights_desc());
    weights_ = make(weights, weights.diff_weights_desc());
    compiled_[1] = true;
  });
}

std::string Convolution::implementation() const {
  std::string text = forward_.primitive.descriptor.impl_info_str();
  if (is_reference(forward_.primitive)) return text + " [slow reference kernel]";
  if (compiled_[1] && (is_reference(data_.primitive) || is_reference(weights_.primitive)))
    return text + " [slow reference kernel in backward]";
  return text;
}

void Convolution::forward(const char* x, const char* block, const char* bias, char* sums) const {
  forward_.primitive({{DNNL_ARG_SRC, x_, x},
                      {DNNL_ARG_WEIGHTS, forward_.layout->blocked(), block},
                      {DNNL_ARG_BIAS, bias_, bias},
                      {DNNL_ARG_DST, z_, sums}});
}

void Convolution::backward_data(const char* dz, const char* block, char* dx) const {
  data_.primitive({{DNNL_ARG_DIFF_DST, z_, dz},
                   {DNNL_ARG_WEIGHTS, data_.layout->blocked(), block},
                   {DNNL_ARG_DIFF_SRC, float_x_, dx}});
}

void Convolution::backward_weights(const char* dz, const char* x, char* dweight) const {
  weights_.primitive({{DNNL_ARG_DIFF_DST, z_, dz},
                      {DNNL_ARG_SRC, float_x_, x},
                      {DNNL_ARG_DIFF_WEIGHTS, weights_.layout->blocked(), dweight}});
}

}  // namespace dnnact::conv
