#include "onednn/engine.h"

#include "base/errors.h"
#include "onednn/library.h"
#include "runtime/locks.h"
#include "runtime/openmp/openmp.h"
#include "runtime/os/address_space.h"
#include "runtime/pool.h"

namespace dnnact::onednn {
namespace {

// oneDNN's assembler crashes when it gets no memory for its code.
constexpr size_t kRoomToCompile = size_t{16} << 20;

bool stopped = false;

bool has(dnnl::cpu_isa isa) {
  const auto bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

}  // namespace

std::string version() {
  const dnnl::version_t* v = dnnl::version();
  return std::to_string(v->major) + '.' + std::to_string(v->minor) + '.' + std::to_string(v->patch);
}

Features features() {
  return {has(dnnl::cpu_isa::avx512_core_bf16),
          has(dnnl::cpu_isa::avx512_core_vnni) ||
              (has(dnnl::cpu_isa::avx2_vnni) && !has(dnnl::cpu_isa::avx512_core)),
          has(dnnl::cpu_isa::avx512_core_amx)};
}

bool takes_any_padding() {
  return dnnl::version()->minor >= 13 && has(dnnl::cpu_isa::sse41) &&
         !has(dnnl::cpu_isa::avx512_core);
}

void cap_isa(const std::string& isa) {
  if (isa == "sse2") dnnl::set_max_cpu_isa(dnnl::cpu_isa::sse41);  // its oldest
  if (isa == "avx2") dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
  if (isa == "avxvnni") dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2_vnni);
  if (isa == "avx512novnni") dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx512_core);
}

void stop_compiling() {
  const std::lock_guard lock(locks().compiler);
  stopped = true;
}

const dnnl::engine& engine() {
  static const auto& cpu = *[] {
    // oneDNN's own cache would keep evicted primitives, whatever their size. The library is our
    // private copy, so this touches no other user.
    dnnl::set_primitive_cache_capacity(0);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

const dnnl::stream& stream() {
  thread_local const dnnl::stream own(engine());
  return own;
}

dnnl::primitive_attr shareable() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The default comes from ONEDNN_DEFAULT_FPMATH_MODE, which may be meant for PyTorch's oneDNN.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

dnnl::memory::data_type data_type(DType operand) {
  return operand == DType::kBFloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

DType dtype_of(dnnl::memory::data_type operand) {
  return operand == dnnl::memory::data_type::bf16 ? DType::kBFloat16 : DType::kFloat32;
}

dnnl::memory::desc dense(const dnnl::memory::dims& dims, dnnl::memory::data_type type) {
  dnnl::memory::dims strides(dims.size(), 1);
  for (size_t axis = dims.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * dims[axis];
  return {dims, type, strides};
}

Primitive::Primitive(const dnnl::primitive_desc_base& described)
    : descriptor(described), primitive(described.get()), scratchpad(described.scratchpad_desc()) {}

void Primitive::operator()(std::initializer_list<Argument> arguments) const {
  pool::Scratch scratch;
  std::vector<dnnl::memory> memories;
  SmallVector<dnnl_exec_arg_t> bound;
  memories.reserve(arguments.size() + 1);
  const auto bind = [&](const Argument& argument) {
    memories.emplace_back(argument.layout, engine(), const_cast<char*>(argument.data));
    bound.push_back({argument.id, memories.back().get()});
  };
  for (const Argument& argument : arguments) {
    if (argument.data != nullptr) bind(argument);
  }
  if (const auto bytes = static_cast<int64_t>(scratchpad.get_size()); bytes > 0)
    bind({DNNL_ARG_SCRATCHPAD, scratchpad, scratch.take(bytes + spare_bytes)});
  const openmp::SingleThreaded one_thread;
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive.get(), stream().get(), bound.size(), bound.begin()),
      "oneDNN could not execute a primitive");
}

Primitive reorder(const dnnl::memory::desc& from, const dnnl::memory::desc& to) {
  return Primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, shareable()));
}

void compile(const std::function<void()>& create) {
  const std::lock_guard lock(locks().compiler);
  if (stopped) refuse(Fault::kUnsupported, "the process is exiting");
  if (!has_room_for(kRoomToCompile))
    refuse(Fault::kMemory, "too little memory is left for oneDNN to compile a kernel");
  const openmp::SingleThreaded one_thread;
  try {
    create();
  } catch (const dnnl::error& error) {
    refuse(Fault::kUnsupported, "oneDNN could not create a kernel: ",
           may_generate_code() ? error.what()
                               : "this process is forbidden executable memory, as by systemd's "
                                 "MemoryDenyWriteExecute or by SELinux; use backend 'simd'");
  }
}

}  // namespace dnnact::onednn
