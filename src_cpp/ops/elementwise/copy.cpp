#include "ops/elementwise/copy.h"

#include "ops/elementwise/cpu/loop.h"
#include "ops/elementwise/cpu/transpose.h"
#include "ops/elementwise/cuda/launch.h"

namespace dnnact::elementwise {

void copy(const View& from, const View& to, cuda::Stream* stream) {
  if (element_count(to.shape) == 0 || (stream == nullptr && try_transposing(from, to, true)))
    return;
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

void copy_alone(const View& from, const View& to, bool accumulate) {
  if (element_count(to.shape) == 0 || (!accumulate && try_transposing(from, to, false))) return;
  Job job = copy_job(from, to);
  job.accumulate = accumulate;
  run_alone(job);
}

void sum_into(const View& from, const View& to, DType compute, bool accumulate) {
  if (element_count(from.shape) == 0) return accumulate ? void() : fill_with_zeros(to);
  Job job(identity(), Pass::kForward, compute);
  job.accumulate = accumulate;
  Bindings bindings;
  bindings[kInX] = {&from};
  bindings[kOutX] = {&to, from.shape.size() - to.shape.size()};
  bind_operands(job, from.shape, complete_order(from.shape, {}), bindings);
  run_loop(job);
}

void apply_backward(const FormulaInfo& formula, const Reals& reals, const View& incoming,
                    const View& x, const View& out) {
  if (element_count(out.shape) == 0) return;
  Job job(formula, Pass::kBackward, out.dtype);
  job.reals = reals;
  Bindings bindings;
  bindings[kIncoming] = {&incoming};
  bindings[kInX] = {&x};
  bindings[kOutX] = {&out};
  bind_operands(job, out.shape, complete_order(out.shape, {}), bindings);
  run_loop(job);
}

}  // namespace dnnact::elementwise
