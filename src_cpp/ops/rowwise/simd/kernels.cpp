// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/rowwise/simd/norms.h"
#include "ops/rowwise/simd/softmax.h"

namespace dnnact::rowwise {
namespace {

template <class Formula>
constexpr KernelSet::Kernels kOf = {along<Formula>, across<Formula>};

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {{
    {kOf<Softmax>, kOf<SoftmaxBackward<false>>, kOf<SoftmaxBackward<true>>},
    {kOf<LogSoftmax>, kOf<LogSoftmaxBackward<false>>, kOf<LogSoftmaxBackward<true>>},
    {kOf<Norm<true>>, kOf<NormBackward<true>>},
    {kOf<Norm<false>>, kOf<NormBackward<false>>},
}};

}  // namespace dnnact::rowwise
