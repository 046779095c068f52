#include "ops/linear/onednn/blocks.h"

#include <algorithm>

#include "cache/shared_code.h"
#include "runtime/meter.h"
#include "runtime/scratch.h"

namespace dnnact::linear {
namespace {

// A block stays in the second-level cache, and a weight has a few for its threads to share.
constexpr int64_t kBlockItems = 144 << 10;
constexpr int64_t kFewestBlocks = 6;
constexpr int64_t kWidthUnit = 64;

}  // namespace

Blocks::Blocks(int64_t columns, int64_t depth, DType dtype)
    : columns_(columns), depth_(depth), dtype_(dtype) {
  const int64_t most = std::min(kBlockItems / depth, columns / kFewestBlocks);
  width_ = std::min(std::max(most / kWidthUnit, int64_t{1}) * kWidthUnit, columns);
  count_ = divide_up(columns, width_);
  for (const int kind : {0, 1}) layouts_[kind] = find_or_make<BlockLayout>(name(kind));
}

int64_t Blocks::block_bytes() const {
  const size_t bytes =
      std::max(layouts_[0]->blocked().get_size(), layouts_[1]->blocked().get_size());
  return round_up<int64_t>(static_cast<int64_t>(bytes), 64);
}

void Blocks::reorder(const Matrix& plain, int64_t block, char* to) const {
  thread_local Scratch scratch;
  layouts_[kind_of(block)]->reorder(dense_or_copy(plain, dtype_, scratch), to);
}

BlockedStorage::BlockedStorage(const Blocks& blocks, const Matrix& plain)
    : blocks_(blocks),
      block_bytes_(blocks.block_bytes()),
      buffer_(block_bytes_ * blocks.count(), pool::Buffer::kLasting) {
  for (int64_t i = 0; i < blocks.count(); ++i)
    blocks.reorder(plain.part(blocks.columns_of(i), {0, plain.columns}), i, block(i));
}

Matrix BlockedStorage::restored(int64_t index) const {
  thread_local Scratch scratch;
  const int64_t rows = blocks_.columns_of(index).count;
  char* data = scratch.take(rows * blocks_.depth() * size_of(blocks_.dtype()));
  blocks_.layout(blocks_.kind_of(index))->restore(block(index), data);
  return Matrix::dense(data, blocks_.dtype(), rows, blocks_.depth());
}

void BlockedStorage::unpack(const View& to) const {
  const Matrix whole = Matrix::dense(to.data, to.dtype, to.shape[0], to.shape[1]);
  for (int64_t i = 0; i < blocks_.count(); ++i)
    copy(restored(i), whole.part(blocks_.columns_of(i), {0, whole.columns}));
}

BlockReader::BlockReader(const Blocks& blocks, const View& weight, const BlockedStorage* packed)
    : blocks_(blocks), packed_(packed), plain_(as_matrix(weight).value_or(Matrix{})) {
  thread_local Scratch scratch;
  if (packed == nullptr || packed->blocks().dtype() != blocks.dtype())
    buffer_ = scratch.take(blocks.block_bytes());
}

const char* BlockReader::block(int64_t index) {
  if (buffer_ == nullptr) return packed_->block(index);
  if (index != held_) {
    const meter::Stopwatch stopwatch(packed_ == nullptr ? &Costs::reordering : nullptr);
    blocks_.reorder(packed_ != nullptr
                        ? packed_->restored(index)
                        : plain_.part(blocks_.columns_of(index), {0, plain_.columns}),
                    index, buffer_);
    held_ = index;
  }
  return buffer_;
}

}  // namespace dnnact::linear
