#include "ops/attention/simd/kernel_set.h"

#include "ops/elementwise/copy.h"
#include "runtime/isa.h"

namespace dnnact::attention {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

void convert(const char* from, const Operand& source, char* to, const Operand& target, int64_t rows,
             int64_t columns) {
  const auto view = [&](char* data, const Operand& of) {
    return View{{of.dtype, {rows, columns}, {of.row_stride, of.step}}, data, of.byte_swapped};
  };
  elementwise::copy_alone(view(const_cast<char*>(from), source), view(to, target));
}

}  // namespace dnnact::attention
