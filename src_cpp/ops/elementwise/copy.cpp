#include "ops/elementwise/copy.h"

#include "ops/elementwise/cpu/loop.h"
#include "ops/elementwise/cuda/launch.h"

namespace dnnact::elementwise {

void copy(const View& from, const View& to, cuda::Stream* stream) {
  if (element_count(to.shape) == 0) return;
  const Job job = copy_job(from, to);
  stream != nullptr ? gpu::launch(job, *stream) : run_loop(job);
}

void fill_with_zeros(const View& view, cuda::Stream* stream) {
  double zero = 0;
  View number;
  number.dtype = DType::kFloat64;
  number.data = reinterpret_cast<char*>(&zero);
  number.is_number = true;
  copy(number, view, stream);
}

}  // namespace dnnact::elementwise
