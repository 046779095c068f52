// An immutable copy of a weight. Its identity, unlike an array's, says that its values are the
// same.
#pragma once

#include <array>
#include <memory>

#include "cache/key.h"
#include "ops/product/weight_copy.h"

namespace dnnact {

// Safe from any thread.
class PackedWeight {
 public:
  explicit PackedWeight(const View& source);

  // Of the values that it stands for.
  const Layout& layout() const { return layout_; }
  // Into a dense array in C order, of the weight's own dtype.
  void unpack(const View& to) const;

  // The values in that format, whose dtype must hold them exactly. It keeps two copies: the first
  // in blocks that was asked for, and the latest other one.
  std::shared_ptr<const product::WeightCopy> in(const product::WeightFormat& format) const;

 private:
  using Copies = std::array<std::shared_ptr<const product::WeightCopy>, 2>;
  Copies copies() const;

  const Layout layout_;
  mutable Copies copies_;
};

inline Packing packing_of(const View& view) {
  return view.packed != nullptr ? Packing::kExact : Packing::kNone;
}

}  // namespace dnnact
