// Strided arrays, and what can be told from their layout.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/small_vector.h"

namespace dnnact {

class PackedWeight;

struct Layout {
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;  // in bytes
};

struct View : Layout {
  char* data = nullptr;
  bool byte_swapped = false;
  bool is_number = false;  // Python's: one double on the host, whatever the call's device
  const PackedWeight* packed = nullptr;  // which then has the values, and `data` is null
};

// Refuses a shape whose bytes could not be counted.
int64_t element_count(const Dims& shape);

// The axes longer than 1, slowest first; empty for C order. A repeated axis (stride 0) keeps its
// place.
void find_memory_order(const Layout& layout, Dims& order);

// Every axis, slowest first, given such an order. Axes of size 1 keep their places, except in
// channels-last images.
Dims complete_order(const Dims& shape, const Dims& order);

Layout dense_layout(DType dtype, const Dims& shape, const Dims& order);

// Whether an array has this dtype, is aligned, and lies in C order without gaps.
bool is_dense(const View& view, DType dtype);

// Of the first `count` axes, drops those of size 1 and merges the neighbours that every view
// allows. The views have one shape. Returns how many of those axes are left, which is at least one.
int merge_axes(const SmallVector<View*>& views, int count);

// In bytes, of the `index`th position in C order along the first `count` axes.
int64_t offset_of(const Layout& layout, int count, int64_t index);

// Whether both name the same bytes for each index.
bool same_elements(const View& a, const View& b);

// Exact, except that a layout too tangled to settle quickly counts as overlapping.
bool overlaps_itself(const View& view);
bool share_bytes(const View& a, const View& b);

}  // namespace dnnact
