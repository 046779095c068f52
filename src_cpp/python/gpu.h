// Joins the CUDA launch plans to the driver calls, which dnnact.cuda makes.
#pragma once

#include "core/job.h"
#include "python/array.h"

namespace dnnact::python {

// Checks the device and compiles the forward kernels.
Route gpu_route(const Plan& plan);

// `model` gives the library, device and stream. Host arrays are copied over and back.
void run_on_gpu(const Job& job, const Array& model);

// For a device array that dies with the call, though a graph being captured would go on using it.
void keep_for_graphs(const Array& temporary);

// The source of one pass's module, for operands of one dtype.
std::string module_source(const Operation& op, Pass pass, DType dtype);

}  // namespace dnnact::python
