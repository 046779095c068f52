// A product with a weight that is packed as bfloat16, where the processor has no such products.
// The weight takes half the time to read, and is widened once for each block of rows.
#pragma once

#include "ops/product/epilogue.h"

namespace dnnact::linear {

// The epilogue computes in float32.
void multiply_strips(const Matrix& x, const PackedWeight& weight,
                     const product::Epilogue& epilogue);

}  // namespace dnnact::linear
