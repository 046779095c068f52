// Turns a job into kernel launches.
#pragma once

#include <array>

#include "cuda/driver.h"
#include "ops/checksum.h"
#include "ops/elementwise/job.h"

namespace dnnact::elementwise::gpu {

// All the kernels that any shape can need, for one pass of one formula on given dtypes.
struct Module {
  const FormulaInfo* formula;
  Pass pass;
  DType compute;
  std::array<DType, kSlotCount> dtypes;

  static Module of(const Job& job);
  int full_width() const;
  const cuda::Program& program() const;
};

// The job's arrays are on the stream's device.
void launch(const Job& job, cuda::Stream& stream);

// The checksum of an array on the device is the sum of so many 64-bit parts.
int64_t checksum_parts(const Checksum& checksum);
void launch_checksum(const Checksum& checksum, char* parts, cuda::Stream& stream);
const cuda::Program& checksum_program();

}  // namespace dnnact::elementwise::gpu
