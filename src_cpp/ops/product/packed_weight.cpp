#include "ops/product/packed_weight.h"

#include "ops/matrix.h"
#include "runtime/locks.h"

namespace dnnact {

using product::WeightCopy;
using product::WeightFormat;

PackedWeight::PackedWeight(const View& source)
    : layout_(dense_layout(source.dtype, source.shape, {})),
      copies_{std::make_shared<WeightCopy>(WeightFormat{}, source, pool::Buffer::kLasting)} {}

PackedWeight::Copies PackedWeight::copies() const {
  const std::lock_guard lock(locks().shared_code);
  return copies_;
}

void PackedWeight::unpack(const View& to) const { copies()[0]->unpack(to); }

std::shared_ptr<const WeightCopy> PackedWeight::in(const WeightFormat& format) const {
  const auto find = [&]() -> std::shared_ptr<const WeightCopy> {
    const std::lock_guard lock(locks().shared_code);
    for (const auto& copy : copies_) {
      if (copy && copy->format() == format) return copy;
    }
    return nullptr;
  };
  if (auto found = find()) return found;
  // So that no two threads make the same copy.
  const std::lock_guard alone(locks().compiler);
  if (auto found = find()) return found;

  Copies next = copies();
  const bool is_first = next[0]->format().is_plain();
  std::optional<Temporary> unpacked;
  if (!is_first) next[0]->unpack(unpacked.emplace(layout_.dtype, layout_.shape).view());
  const auto made = std::make_shared<const WeightCopy>(
      format, unpacked ? unpacked->view() : next[0]->plain(), pool::Buffer::kLasting);
  next[is_first ? 0 : 1] = made;
  const std::lock_guard lock(locks().shared_code);
  copies_.swap(next);
  return made;
}

}  // namespace dnnact
