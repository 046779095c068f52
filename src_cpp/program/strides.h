// The strides, in elements, that PyTorch gives a result. No shape here is empty.
#pragma once

#include <optional>

#include "base/small_vector.h"

namespace dnnact::program::strides {

struct Strided {
  const Dims& shape;
  const Dims& strides;
};

Dims dense(const Dims& shape, bool channels_last = false);
// Axes of size 1 may have any stride.
bool is_contiguous(Strided x, bool channels_last = false);
// What `suggest_memory_format` says of images.
bool is_channels_last(Strided x);

// Of `empty_like`.
Dims preserved(Strided x);
// Of an elementwise operation, whose operands broadcast to `shape`. A number has no axes.
Dims sorted(const Dims& shape, std::initializer_list<Strided> operands);
// Of `view`, unless that would need a copy. `unit` is the stride of one element.
std::optional<Dims> viewed(Strided x, const Dims& shape, int64_t unit = 1);

}  // namespace dnnact::program::strides
