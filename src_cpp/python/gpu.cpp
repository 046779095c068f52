#include "python/gpu.h"

#include <optional>

#include "core/pool.h"
#include "cpu/loop.h"
#include "cuda/launch.h"

namespace dnnact::python {
namespace {

// A dnnact.cuda._session.Session, closed on every path.
class Session {
 public:
  explicit Session(const Array& model)
      : session_(model.device == kHost
                     ? call(hook("cuda_session"))
                     : call(hook("cuda_session"), model.library, model.object, model.device)) {}
  ~Session() {
    if (!session_) return;
    try {
      close();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error stands
    }
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  char* allocate(int64_t bytes) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
    return reinterpret_cast<char*>(call(session_.attr("allocate"), bytes).cast<uintptr_t>());
  }
  void copy(const char* direction, const char* to, const char* from, int64_t bytes) const {
    call(session_.attr(direction), reinterpret_cast<uintptr_t>(to),
         reinterpret_cast<uintptr_t>(from), bytes);
  }
  void run(const Job& job) const {
    const py::str source = cuda::Module::of(job).source();
    for (const cuda::Launch& launch :
         cuda::plan_launches(job, [this](int64_t n) { return allocate(n); })) {
      call(session_.attr("launch"), source, launch.kernel, launch.blocks, launch.parts,
           cuda::kBlockThreads,
           py::bytes(reinterpret_cast<const char*>(&launch.arguments), sizeof launch.arguments));
    }
  }
  void borrow(py::handle temporary) const { call(session_.attr("borrow"), temporary); }
  void close() {
    const py::object session = std::move(session_);
    call(session.attr("close"));
  }

 private:
  py::object session_;
};

// A host operand as one dense run of bytes: itself if it is one, otherwise a packed copy.
class HostRun {
 public:
  HostRun(const Job& job, int slot) : job_(job), packed_(job), slot_(slot) {
    bytes_ = make_dense(packed_, slot, job.operands[slot].dtype);
    bool dense = !job.operands[slot].byte_swapped;
    for (int i = 0; i < job.axes.size(); ++i) {
      dense = dense && job.axes[i].strides[slot] == packed_.axes[i].strides[slot];
    }
    packed_.operands[slot].data = dense ? job.operands[slot].data : copy_.emplace(bytes_).data();
  }

  void upload(const Session& session, char* device) const {
    if (copy_) transfer(job_, packed_);
    session.copy("upload", device, packed_.operands[slot_].data, bytes_);
  }
  void download(const Session& session, const char* device) const {
    session.copy("download", packed_.operands[slot_].data, device, bytes_);
    if (copy_) transfer(packed_, job_);
  }

 private:
  void transfer(const Job& from, const Job& to) const {
    const ReleasedGil released(true);
    cpu::run_loop(transfer_job(from, to, slot_));
  }

  const Job& job_;
  Job packed_;
  int slot_;
  int64_t bytes_;
  std::optional<pool::Buffer> copy_;
};

void run_through_copies(const Job& job, const Session& session) {
  Job on_device = job;
  const auto in_memory = [&job](int slot) {
    return job.operands[slot].source == Operand::Source::kMemory;
  };
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!in_memory(slot)) continue;
    char* device = session.allocate(make_dense(on_device, slot, job.operands[slot].dtype));
    on_device.operands[slot].data = device;
    if (slot < kOutX || job.accumulate) HostRun(job, slot).upload(session, device);
  }
  session.run(on_device);
  for (const int slot : {kOutX, kOutY}) {
    if (in_memory(slot)) HostRun(job, slot).download(session, on_device.operands[slot].data);
  }
}

}  // namespace

Route gpu_route(const Plan& plan) {
  cuda::Module module{plan.key.op, Pass::kForward, plan.compute, {}};
  module.dtypes.fill(plan.result.dtype);
  for (int i = 0; i < plan.key.op->input_count(); ++i)
    module.dtypes[kInX + i] = plan.gradients[i].dtype;
  try {
    const py::str implementation = call(hook("cuda_prepare"), plan.key.device, module.source());
    return {Backend::kCuda, implementation,
            plan.key.device == kHost ? "requested by name; host arrays are copied over and back"
                                     : "the arrays are on a GPU",
            nullptr};
  } catch (const py::error_already_set& error) {
    rethrow_as_refusal(error, "");
  }
}

void run_on_gpu(const Job& job, const Array& model) {
  try {
    Session session(model);
    model.device == kHost ? run_through_copies(job, session) : session.run(job);
    session.close();
  } catch (const py::error_already_set& error) {
    rethrow_as_refusal(error, "");
  }
}

void keep_for_graphs(const Array& temporary) {
  try {
    Session session(temporary);
    session.borrow(temporary.object);
    session.close();
  } catch (const py::error_already_set& error) {
    rethrow_as_refusal(error, "");
  }
}

std::string module_source(const Operation& op, Pass pass, DType dtype) {
  cuda::Module module{&op, pass, compute_type(dtype), {}};
  module.dtypes.fill(dtype);
  return module.source();
}

}  // namespace dnnact::python
