// Finding a program's executable in a cache, or planning it.
#pragma once

#include "program/planner.h"

namespace dnnact::program {

double bytes_of(const Arguments& arguments);
// For a program that this process has made itself.
Limits no_limits();
// For any other: far above what a model needs for inputs and weights of so many bytes.
Limits limits_for(double input_bytes, double constant_bytes);

// Any plans that it builds go to `unstored`, for the run to count.
std::shared_ptr<const Executable> prepare(const Planner::Given& given, const calls::Host& host,
                                          Cache& cache, calls::Unstored& unstored);

}  // namespace dnnact::program
