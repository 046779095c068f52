#include "ops/quantized/simd/kernel_set.h"

#include "runtime/isa.h"

namespace dnnact::quantized {

extern const KernelSet kernels_baseline_32, kernels_avx2_32, kernels_avx512_32;

const KernelSet& kernels() {
#ifdef __x86_64__
  if (chosen_isa != Isa::kBaseline)
    return chosen_isa == Isa::kAvx2 ? kernels_avx2_32 : kernels_avx512_32;
#endif
  return kernels_baseline_32;
}

const Multiplier& multiplier() {
  const KernelSet& set = kernels();
  const bool is_built = set.with_dot_products.multiply != nullptr;
  return has_dot_products && is_built ? set.with_dot_products : set.plain;
}

}  // namespace dnnact::quantized
