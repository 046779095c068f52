#include "ops/linear/simd/kernel_set.h"

#include "runtime/isa.h"

namespace dnnact::linear {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

bool multiplies_pairs() {
#ifdef __x86_64__
  return chosen_isa == Isa::kAvx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace dnnact::linear
