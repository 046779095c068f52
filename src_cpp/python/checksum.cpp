#include "python/checksum.h"

#include <numeric>

#include "ops/checksum.h"
#include "ops/elementwise/cuda/launch.h"
#include "python/gpu.h"
#include "python/host.h"

namespace dnnact::python {
namespace {

// No array library need have 64-bit integers, so each partial sum lies in two floats.
constexpr int64_t kFloatsPerPart = 2;

// The partial sums stay on the device, so that `forward` does not wait for them.
py::object start_on_gpu(const Checksum& checksum, const Array& array) {
  Session session(array);
  if (session.is_capturing()) return py::none();
  const int64_t count = elementwise::gpu::checksum_parts(checksum);
  Array parts;
  allocate(dense_layout(DType::kFloat32, {count * kFloatsPerPart}, {}), array, parts);
  elementwise::gpu::launch_checksum(checksum, parts.view.data, session);
  session.close();
  return parts.object;
}

py::object start_checksum(py::handle object, const std::string& name) {
  Array array;
  read_array(object, name.c_str(), array);
  const Checksum checksum(array.view);
  if (array.device != kHost) return start_on_gpu(checksum, array);
  uint64_t value = 0;
  const auto compute = [&] { value = checksum.compute(); };
  checksum.is_long() ? host().run_long(compute) : compute();
  return py::int_(value);
}

uint64_t finish_checksum(py::handle started) {
  if (PyLong_CheckExact(started.ptr())) return started.cast<uint64_t>();
  Array parts;
  read_array(started, "a checksum", parts);
  std::vector<uint64_t> sums(element_count(parts.view.shape) / kFloatsPerPart);
  Session session(parts);
  session.download(reinterpret_cast<char*>(sums.data()), parts.view.data,
                   static_cast<int64_t>(sums.size() * sizeof(uint64_t)));
  session.close();
  return std::accumulate(sums.begin(), sums.end(), uint64_t{0});
}

}  // namespace

void bind_checksum(py::module_& module) {
  module.def("start_checksum", start_checksum);
  module.def("finish_checksum", finish_checksum);
  module.def("checksum_source", [] { return elementwise::gpu::checksum_program().source; });
}

}  // namespace dnnact::python
