// Compiled once per instruction set; DNNACT_KERNEL_SET names the result.
#if DNNACT_LANE_BITS == 32

#include "ops/quantized/simd/quantize.h"
#include "ops/quantized/simd/tiles.h"

#if defined(__aarch64__)
asm(".arch armv8.2-a+dotprod");  // for the assembler alone
#endif

namespace dnnact::quantized {

constexpr Multiplier kPlain = multiplier_of<PlainProducts>();
#if DNNACT_HAS_DOT_PRODUCTS
constexpr Multiplier kWithDotProducts = multiplier_of<DotProducts>();
#else
constexpr Multiplier kWithDotProducts{};
#endif

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {quantize, scale, kStrip, kOffset, kPlain, kWithDotProducts};

}  // namespace dnnact::quantized

#endif
