#include "ops/elementwise/plan.h"

#include "ops/elementwise/cpu/loop.h"
#include "ops/elementwise/cuda/launch.h"
#include "runtime/pool.h"

namespace dnnact::elementwise {
namespace {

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

  void upload(cuda::Stream& stream, char* device) const {
    if (copy_) run_loop(transfer_job(job_, packed_, slot_));
    stream.upload(device, packed_.operands[slot_].data, bytes_);
  }
  void download(cuda::Stream& stream, const char* device) const {
    stream.download(packed_.operands[slot_].data, device, bytes_);
    if (copy_) run_loop(transfer_job(packed_, job_, slot_));
  }

 private:
  const Job& job_;
  Job packed_;
  int slot_;
  int64_t bytes_;
  std::optional<pool::Buffer> copy_;
};

void launch_through_copies(const Job& job, cuda::Stream& stream) {
  Job on_device = job;
  const auto in_memory = [&job](int slot) {
    return job.operands[slot].source == Operand::Source::kMemory;
  };
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!in_memory(slot)) continue;
    char* device = stream.allocate(make_dense(on_device, slot, job.operands[slot].dtype));
    on_device.operands[slot].data = device;
    if (slot < kOutX || job.accumulate) HostRun(job, slot).upload(stream, device);
  }
  gpu::launch(on_device, stream);
  for (const int slot : {kOutX, kOutY}) {
    if (in_memory(slot)) HostRun(job, slot).download(stream, on_device.operands[slot].data);
  }
}

// Backward's kernels depend on the incoming gradient's dtype, so their first launch loads them.
class CudaPlan : public ElementwisePlan {
 public:
  CudaPlan(const Key& source, Problem&& problem) : ElementwisePlan(source, std::move(problem)) {
    backend = Backend::kCuda;
    reason = request.device == kHost ? "requested by name; host arrays are copied over and back"
                                     : "the arrays are on a GPU";
  }

  bool is_compiled(Pass /*pass*/) const override { return loaded_; }
  void compile(Pass /*pass*/) const override {
    gpu::Module module{&formula_, Pass::kForward, compute_, {}};
    module.dtypes.fill(results[0].dtype);
    for (size_t i = 0; i < gradients.size(); ++i) module.dtypes[kInX + i] = gradients[i].dtype;
    implementation_ = cuda::load_program(request.device, module.program());
    loaded_ = true;
  }
  // On a device, the host only queues launches.
  bool is_long(Pass pass) const override {
    return request.device == kHost && ElementwisePlan::is_long(pass);
  }
  std::string implementation() const override { return implementation_; }

 private:
  void execute(const Job& job, cuda::Stream* stream) const override {
    request.device == kHost ? launch_through_copies(job, *stream) : gpu::launch(job, *stream);
  }

  // Set once, before any other thread has the plan.
  mutable std::string implementation_;
  mutable bool loaded_ = false;
};

}  // namespace

std::unique_ptr<Plan> cuda_plan(const Key& key, Problem&& problem) {
  return std::make_unique<CudaPlan>(key, std::move(problem));
}

}  // namespace dnnact::elementwise
