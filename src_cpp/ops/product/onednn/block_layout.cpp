#include "ops/product/onednn/block_layout.h"

#include "cache/shared_code.h"
#include "ops/elementwise/copy.h"
#include "ops/product/packed_weight.h"
#include "ops/product/window.h"

namespace dnnact::product {
namespace {

Window rows_from(const View& weight, int64_t first_row, const Dims& shape) {
  Dims first(shape.size(), 0);
  first[0] = first_row;
  return {weight, first, shape};
}

}  // namespace

std::shared_ptr<const BlockLayout> BlockLayout::find(const dnnl::memory::desc& blocked,
                                                     const Dims& shape) {
  // The size tells of any sums that oneDNN keeps behind int8 values.
  Name name{static_cast<int64_t>(blocked.get_data_type()), shape.size(),
            static_cast<int64_t>(blocked.get_size())};
  for (const dnnl::memory::dims& list :
       {blocked.get_dims(), blocked.get_padded_dims(), blocked.get_strides(),
        blocked.get_inner_blks(), blocked.get_inner_idxs()}) {
    name.push_back(static_cast<int64_t>(list.size()));
    name.insert(name.end(), list.begin(), list.end());
  }
  std::shared_ptr<const BlockLayout> layout = find_or_make<BlockLayout>(name);
  if (layout->reorder_.primitive) return layout;
  layout->shape_ = shape;
  layout->blocked_ = blocked;
  layout->plain_ = onednn::dense(blocked.get_dims(), blocked.get_data_type());
  if (!layout->is_int8()) layout->restore_ = onednn::reorder(blocked, layout->plain_);
  layout->reorder_ = onednn::reorder(layout->plain_, blocked);
  return layout;
}

void BlockLayout::reorder(const View& weight, int64_t first_row, char* block) const {
  pool::Scratch scratch;
  const auto integers = [&] {
    char* values = scratch.take(plain_.get_size());
    weight.packed->quantized().read({first_row, rows()}, reinterpret_cast<int8_t*>(values));
    return values;
  };
  const char* plain =
      is_int8() ? integers() : rows_from(weight, first_row, shape_).read(dtype(), scratch);
  reorder_({{DNNL_ARG_FROM, plain_, plain}, {DNNL_ARG_TO, blocked_, block}});
}

void BlockLayout::restore(const char* block, const View& weight, int64_t first_row,
                          bool accumulate) const {
  pool::Scratch scratch;
  const Window own = rows_from(weight, first_row, shape_);
  char* direct = accumulate ? nullptr : own.in_place(dtype());
  char* plain = direct != nullptr ? direct : scratch.take(static_cast<int64_t>(plain_.get_size()));
  restore_({{DNNL_ARG_FROM, blocked_, block}, {DNNL_ARG_TO, plain_, plain}});
  if (direct == nullptr)
    elementwise::copy_alone(own.inside_of(plain, dtype()), own.inside(), accumulate);
}

}  // namespace dnnact::product
