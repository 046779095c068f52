// An immutable copy of a weight. Its identity, unlike an array's, says that its values are the
// same.
#pragma once

#include <array>
#include <memory>

#include "cache/key.h"
#include "ops/product/weight_copy.h"
#include "ops/quantized/weight.h"

namespace dnnact {

// Refuses a weight that cannot be packed in that way.
void check_packing(Packing packing, DType dtype, const Dims& shape);

// Safe from any thread.
class PackedWeight {
 public:
  // At a lower precision, the values must be finite.
  PackedWeight(const View& source, Packing packing);
  // From what `store` gave, on any machine. Refuses what it cannot have given.
  PackedWeight(const Layout& layout, Packing packing, std::string_view stored);

  // Of the values that it stands for.
  const Layout& layout() const { return layout_; }
  Packing packing() const { return packing_; }
  // Into a dense array in C order, of the weight's own dtype.
  void unpack(const View& to) const;

  // The values as they are packed, in C order. For int8 they are rotated, and the scales follow.
  int64_t stored_bytes() const;
  void store(char* to) const;

  // The values in that format, whose dtype must hold them exactly. It keeps two copies: the first
  // in blocks that was asked for, and the latest other one. For int8 the first is `quantized`.
  std::shared_ptr<const product::WeightCopy> in(const product::WeightFormat& format) const;
  // If it is int8.
  const quantized::QuantizedWeight& quantized() const { return *quantized_; }

 private:
  using Copies = std::array<std::shared_ptr<const product::WeightCopy>, 2>;
  Copies copies() const;
  // Unless it is int8.
  Layout stored_layout() const;
  void keep_plain(const View& source);

  const Layout layout_;
  const Packing packing_;
  std::unique_ptr<const quantized::QuantizedWeight> quantized_;
  mutable Copies copies_;
};

inline Packing packing_of(const View& view) {
  return view.packed != nullptr ? view.packed->packing() : Packing::kNone;
}

}  // namespace dnnact
