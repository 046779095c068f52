// What every user of oneDNN's primitives shares.
#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/dtype.h"

namespace dnnact::onednn {

// About what a small primitive's code adds to the resident set.
constexpr size_t kBytesPerPrimitive = size_t{32} << 10;

const dnnl::engine& engine();
// The calling thread's.
const dnnl::stream& stream();
// With a scratchpad per call. Otherwise the primitive owns it, and threads cannot share it.
// Its operands are never rounded to a narrower type.
dnnl::primitive_attr shareable();

// An operand is float32 or bfloat16.
dnnl::memory::data_type data_type(DType operand);
DType dtype_of(dnnl::memory::data_type operand);
// In C order.
dnnl::memory::desc dense(const dnnl::memory::dims& dims,
                         dnnl::memory::data_type type = dnnl::memory::data_type::f32);

// A primitive that any thread may run, single-threaded, with a scratchpad from the pool.
struct Primitive {
  struct Argument {
    int id;
    const dnnl::memory::desc& layout;
    const char* data;  // null leaves it out
  };

  Primitive() = default;
  // Within `compile`. The descriptor must be `shareable`.
  explicit Primitive(const dnnl::primitive_desc_base& described);
  void operator()(std::initializer_list<Argument> arguments) const;

  dnnl::primitive_desc_base descriptor;
  dnnl::primitive primitive;
  dnnl::memory::desc scratchpad;
  int64_t spare_bytes = 0;  // behind the scratchpad
};

// Within `compile`.
Primitive reorder(const dnnl::memory::desc& from, const dnnl::memory::desc& to);

// Calls `create`, which makes primitives, alone and for one thread, since many fix their thread
// count then. oneDNN's failures become refusals that name their cause.
void compile(const std::function<void()>& create);

}  // namespace dnnact::onednn
