// The forward passes that oneDNN has, on the same tiles.
#include "ops/rowwise/plan.h"

#include <tuple>

#include "base/errors.h"
#include "cache/shared_code.h"
#include "onednn/engine.h"
#include "onednn/library.h"

namespace dnnact::rowwise {
namespace {

// oneDNN's offsets into float32 arrays have 31 bits.
constexpr int64_t kLongestRow = int64_t{1} << 28;

// For a whole tile, and for the rows of a shorter one. So every batch size shares them.
class Primitives : public Code {
 public:
  // With the row's length, the bits of eps, and whether there is a weight and a bias.
  using Name = std::tuple<Kind, int64_t, int64_t, bool, bool>;
  explicit Primitives(Name name)
      : name_(std::move(name)), height_(usual_height(Form::kWhole, std::get<1>(name_))) {}

  bool is_compiled() const { return is_compiled_; }
  void compile() const {
    onednn::compile([this] {
      if (is_compiled_) return;
      whole_ = make(height_);
      single_ = make(1);
      bytes += 2 * onednn::kBytesPerPrimitive;
      is_compiled_ = true;
    });
  }
  const char* implementation() const { return whole_.descriptor.impl_info_str(); }

  void operator()(const Tile& tile) const {
    const onednn::Primitive& primitive = tile.rows == height_ ? whole_ : single_;
    const dnnl::memory::desc rows = primitive.descriptor.dst_desc(0);
    const dnnl::memory::desc columns = onednn::dense({tile.length});
    for (int64_t row = 0; row < (tile.rows == height_ ? 1 : tile.rows); ++row) {
      primitive({{DNNL_ARG_SRC, rows, tile.x.data + row * tile.x.stride},
                 {DNNL_ARG_DST, rows, tile.out.data + row * tile.out.stride},
                 {DNNL_ARG_SCALE, columns, tile.weight},
                 {DNNL_ARG_SHIFT, columns, tile.bias}});
    }
  }

 private:
  onednn::Primitive make(int64_t height) const {
    using dnnl::algorithm;
    using Flags = dnnl::normalization_flags;
    const auto [kind, length, eps, has_weight, has_bias] = name_;
    const dnnl::memory::desc rows = onednn::dense({height, length});
    constexpr auto kInference = dnnl::prop_kind::forward_inference;
    if (is_norm(kind)) {
      const Flags flags = (has_weight ? Flags::use_scale : Flags::none) |
                          (has_bias ? Flags::use_shift : Flags::none);
      return onednn::Primitive(dnnl::layer_normalization_forward::primitive_desc(
          onednn::engine(), kInference, rows, rows, static_cast<float>(real_of({eps})), flags,
          onednn::shareable()));
    }
    const algorithm chosen =
        kind == Kind::kSoftmax ? algorithm::softmax_accurate : algorithm::softmax_log;
    return onednn::Primitive(dnnl::softmax_forward::primitive_desc(
        onednn::engine(), kInference, chosen, rows, rows, 1, onednn::shareable()));
  }

  const Name name_;
  const int64_t height_;
  mutable std::atomic<bool> is_compiled_{false};
  mutable onednn::Primitive whole_;
  mutable onednn::Primitive single_;
};

class OneDnnPlan : public RowPlan {
 public:
  OneDnnPlan(const Key& source, Problem&& problem) : RowPlan(source, std::move(problem)) {
    if (kind_ == Kind::kRmsNorm) refuse(Fault::kUnsupported, "oneDNN has no such operation");
    if (compute_ == DType::kFloat64) refuse(Fault::kUnsupported, onednn::kNoFloat64);
    if (length_ > kLongestRow)
      refuse(Fault::kUnsupported, "oneDNN takes rows of at most 2**28 elements");
    backend = Backend::kOneDnn;
    form_ = Form::kWhole;
    const auto has = [this](Input input) {
      return is_norm(kind_) && request.inputs[input].is_present;
    };
    primitives_ = find_or_make<Primitives>(Primitives::Name{
        kind_, std::max<int64_t>(length_, 1), word_of(eps_), has(kWeight), has(kBias)});
    code = {primitives_};
  }

  void check(Pass /*pass*/) const override {
    refuse(Fault::kUnsupported, "backend 'onednn' has only the forward pass; use 'auto' or 'simd'");
  }
  bool is_compiled(Pass /*pass*/) const override { return primitives_->is_compiled(); }
  void compile(Pass /*pass*/) const override { primitives_->compile(); }
  std::string implementation() const override { return primitives_->implementation(); }

 private:
  void compute(Pass /*pass*/, const Tile& tile) const override { (*primitives_)(tile); }

  std::shared_ptr<const Primitives> primitives_;
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  return std::make_unique<OneDnnPlan>(key, std::move(problem));
}

}  // namespace dnnact::rowwise
