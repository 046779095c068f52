#include "ops/conv/onednn/weights.h"

#include "cache/shared_code.h"
#include "ops/conv/tiling.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"
#include "ops/packed_weight.h"
#include "runtime/meter.h"
#include "runtime/team.h"

namespace dnnact::conv {
namespace {

constexpr int64_t kBytesPerThread = 64 << 10;

// At most two layouts: the first that was asked for, and the latest other one.
struct TwoLayouts : PackedWeight::Storage {
  std::shared_ptr<const Reordered> first;
  std::shared_ptr<const Reordered> latest;

  void unpack(const View& to) const override {
    for (int64_t i = 0; i < first->layout().blocks_of(to); ++i)
      first->layout().restore(first->block(i), to, i, false);
  }
};

std::shared_ptr<const Reordered> held(const PackedWeight::Storage& storage,
                                      const BlockLayout& layout) {
  if (storage.plain() != nullptr) return nullptr;
  const auto& both = static_cast<const TwoLayouts&>(storage);
  if (&both.first->layout() == &layout) return both.first;
  return both.latest && &both.latest->layout() == &layout ? both.latest : nullptr;
}

}  // namespace

std::shared_ptr<const BlockLayout> BlockLayout::find(const dnnl::memory::desc& blocked,
                                                     const Dims& shape, DType dtype) {
  Name name{static_cast<int64_t>(dtype), shape.size()};
  for (const dnnl::memory::dims& list :
       {blocked.get_dims(), blocked.get_padded_dims(), blocked.get_strides(),
        blocked.get_inner_blks(), blocked.get_inner_idxs()}) {
    name.push_back(static_cast<int64_t>(list.size()));
    name.insert(name.end(), list.begin(), list.end());
  }
  std::shared_ptr<const BlockLayout> layout = find_or_make<BlockLayout>(name);
  if (layout->restore_.primitive) return layout;
  layout->shape_ = shape;
  layout->dtype_ = dtype;
  layout->blocked_ = blocked;
  layout->plain_ = onednn::dense(blocked.get_dims(), dtype);
  layout->reorder_ = onednn::reorder(layout->plain_, blocked);
  layout->restore_ = onednn::reorder(blocked, layout->plain_);
  return layout;
}

void BlockLayout::reorder(const View& weight, int64_t block, char* to) const {
  pool::Scratch scratch;
  reorder_({{DNNL_ARG_FROM, plain_, filters_of(weight, block, shape_).read(dtype_, scratch)},
            {DNNL_ARG_TO, blocked_, to}});
}

void BlockLayout::restore(const char* from, const View& weight, int64_t block,
                          bool accumulate) const {
  pool::Scratch scratch;
  const Window filters = filters_of(weight, block, shape_);
  char* direct = accumulate ? nullptr : filters.in_place(dtype_);
  char* plain = direct != nullptr ? direct : scratch.take(static_cast<int64_t>(plain_.get_size()));
  restore_({{DNNL_ARG_FROM, blocked_, from}, {DNNL_ARG_TO, plain_, plain}});
  if (direct == nullptr)
    elementwise::copy_alone(filters.inside_of(plain, dtype_), filters.inside(), accumulate);
}

Reordered::Reordered(std::shared_ptr<const BlockLayout> layout, const View& weight,
                     pool::Buffer::Life life)
    : layout_(std::move(layout)),
      stride_(round_up<int64_t>(layout_->bytes(), 64)),
      buffer_(stride_ * layout_->blocks_of(weight), life) {
  const int64_t blocks = layout_->blocks_of(weight);
  Team(std::min(blocks, blocks * stride_ / kBytesPerThread)).for_each(blocks, [&](int64_t i) {
    layout_->reorder(weight, i, block(i));
  });
}

std::shared_ptr<const Reordered> in_layout(const View& weight,
                                           const std::shared_ptr<const BlockLayout>& layout) {
  if (weight.packed == nullptr) {
    const meter::Stopwatch stopwatch(&Costs::reordering);
    return std::make_shared<Reordered>(layout, weight, pool::Buffer::kPooled);
  }
  std::shared_ptr<const Reordered> found = held(*weight.packed->storage(), *layout);
  if (found) return found;
  onednn::compile([&] {
    const auto old = weight.packed->storage();
    found = held(*old, *layout);
    if (found) return;
    const auto both = std::make_shared<TwoLayouts>();
    if (const View* plain = old->plain()) {
      found = both->first = std::make_shared<Reordered>(layout, *plain, pool::Buffer::kLasting);
    } else {
      const Temporary unpacked(weight.dtype, weight.shape);
      old->unpack(unpacked.view());
      both->first = static_cast<const TwoLayouts&>(*old).first;
      found = both->latest =
          std::make_shared<Reordered>(layout, unpacked.view(), pool::Buffer::kLasting);
    }
    weight.packed->replace(both);
  });
  return found;
}

}  // namespace dnnact::conv
