// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/attention/simd/few_queries.h"
#include "ops/attention/simd/many_queries.h"

namespace dnnact::attention {
namespace {

template <class Scratch>
int64_t scratch_bytes(int64_t rows, int64_t keys, int64_t depth, int64_t value_depth) {
  return Scratch(nullptr, rows, keys, depth, value_depth).parts.bytes();
}

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {{scratch_bytes<StripScratch>, attend_in_strips},
                                     {scratch_bytes<DotScratch>, attend_by_dots},
                                     kStrip,
                                     DNNACT_HAS_WORDS != 0,
                                     sums_bytes,
                                     merge,
                                     finish};

}  // namespace dnnact::attention
