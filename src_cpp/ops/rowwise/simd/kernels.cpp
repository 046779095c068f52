// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/rowwise/simd/norms.h"
#include "ops/rowwise/simd/softmax.h"

namespace dnnact::rowwise {
namespace {

template <class Formula>
constexpr KernelSet::Kernels kOf = {along<Formula>, across<Formula>, nullptr};
// For formulas that take less time than transposing three arrays would.
template <class Formula>
constexpr KernelSet::Kernels kOfCheap = {along<Formula>, across<Formula>, across_rows<Formula>};

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {{
    {kOf<Softmax>, kOf<SoftmaxBackward<false>>, kOfCheap<SoftmaxBackward<true>>},
    {kOf<LogSoftmax>, kOf<LogSoftmaxBackward<false>>, kOfCheap<LogSoftmaxBackward<true>>},
    {kOf<Norm<true>>, kOf<NormBackward<true>>},
    {kOf<Norm<false>>, kOf<NormBackward<false>>},
}};

}  // namespace dnnact::rowwise
