// Rows of any layout and dtype, quantized.
#pragma once

#include "ops/matrix.h"
#include "ops/quantized/simd/kernel_set.h"
#include "runtime/team.h"

namespace dnnact::quantized {

constexpr int64_t padded_depth(int64_t depth) { return round_up(depth, kRotated); }

// On the calling thread, which must round to nearest and keep subnormals.
void quantize(const Matrix& matrix, const Rows& to);

// Those of x, for one call.
class QuantizedRows {
 public:
  enum class Reader : uint8_t { kOwnKernels, kOneDnn };

  QuantizedRows(const Matrix& x, Reader reader, const Team& team);
  Rows from(int64_t row) const;

 private:
  Rows rows_{};
  pool::Scratch memory_;
};

}  // namespace dnnact::quantized
