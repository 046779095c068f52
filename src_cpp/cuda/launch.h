// Turns a job into kernel launches. It knows nothing of the driver.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "core/job.h"
#include "cuda/arguments.h"

namespace dnnact::cuda {

// All the kernels that any shape can need, for one pass of one operation on given dtypes.
struct Module {
  const Operation* op;
  Pass pass;
  DType compute;
  std::array<DType, kSlotCount> dtypes;

  static Module of(const Job& job);
  int full_width() const;
  std::string source() const;
};

struct Launch {
  std::string kernel;
  int64_t blocks;
  int64_t parts;  // the grid's second dimension
  Arguments arguments;
};

// `scratch` gives device memory, aligned to 16 bytes, that lasts until the launches have run.
std::vector<Launch> plan_launches(const Job& job, const std::function<char*(int64_t)>& scratch);

}  // namespace dnnact::cuda
