#include "ops/elementwise/simd/kernel_set.h"

#include "runtime/isa.h"

namespace dnnact::elementwise {

// Defined by kernels.cpp.
extern const KernelSet kernels_baseline_32, kernels_baseline_64;
extern const KernelSet kernels_avx2_32, kernels_avx2_64;
extern const KernelSet kernels_avx512_32, kernels_avx512_64;

const KernelSet& kernels_for(DType compute) {
  static constexpr const KernelSet* kSets[][2] = {
      {&kernels_baseline_32, &kernels_baseline_64},
#ifdef __x86_64__
      {&kernels_avx2_32, &kernels_avx2_64},
      {&kernels_avx512_32, &kernels_avx512_64},
#endif
  };
  return *kSets[static_cast<int>(chosen_isa)][compute == DType::kFloat64 ? 1 : 0];
}

}  // namespace dnnact::elementwise
