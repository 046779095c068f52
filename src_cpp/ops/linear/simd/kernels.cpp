// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/linear/simd/dot.h"
#include "ops/linear/simd/outer.h"

#if DNNACT_HAS_PAIRS
#define DNNACT_EACH_FORMAT(f) {f<PlainFormat>, f<Float16Format>, f<BFloat16Format>, f<PairsFormat>}
#elif DNNACT_LANE_BITS == 32
#define DNNACT_EACH_FORMAT(f) {f<PlainFormat>, f<Float16Format>, f<BFloat16Format>}
#else
#define DNNACT_EACH_FORMAT(f) {f<PlainFormat>}
#endif

namespace dnnact::linear {
namespace {

constexpr KernelSet::Kernel kWidePacked = outer_packed<PlainFormat, 1>;
#if DNNACT_HAS_PAIRS
constexpr KernelSet::Kernel kPairsPacked = outer_packed<PackedPairs, 2>;
#else
constexpr KernelSet::Kernel kPairsPacked = nullptr;
#endif
#if DNNACT_LANE_BITS == 32
constexpr auto kWidening = outer_widening<BFloat16Format>;
#else
constexpr auto kWidening = nullptr;
#endif

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {DNNACT_EACH_FORMAT(dot),
                                     DNNACT_EACH_FORMAT(interleave),
                                     kDotRows,
                                     DNNACT_EACH_FORMAT(outer),
                                     {kWidePacked, kWidePacked, kWidePacked, kPairsPacked},
                                     kOuterRows,
                                     kStrip,
                                     DNNACT_EACH_FORMAT(pack),
                                     kWidening};

}  // namespace dnnact::linear
