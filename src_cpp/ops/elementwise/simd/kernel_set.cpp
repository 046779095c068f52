#include "ops/elementwise/simd/kernel_set.h"

#include "runtime/isa.h"

namespace dnnact::elementwise {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

}  // namespace dnnact::elementwise
