// What every user of oneDNN's primitives shares.
#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>

namespace dnnact::onednn {

// What a small primitive's code adds to the resident set, measured over 20,000 of them.
constexpr size_t kBytesPerPrimitive = size_t{32} << 10;

const dnnl::engine& engine();
// The calling thread's.
const dnnl::stream& stream();
// With a scratchpad per call. Otherwise the primitive owns it, and threads cannot share it.
dnnl::primitive_attr shareable();

// Calls `create`, which makes primitives, alone and for one thread, since many fix their thread
// count then. oneDNN's failures become refusals that name their cause.
void compile(const std::function<void()>& create);

}  // namespace dnnact::onednn
