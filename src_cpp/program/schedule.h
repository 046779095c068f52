// The work of one run of a program, with every shape known. Nothing is computed, counted or
// allocated until all of it has been accepted.
#pragma once

#include <memory>

#include "base/arena.h"
#include "call/lookup.h"
#include "program/strides.h"
#include "runtime/pool.h"

namespace dnnact::program {

struct Deferred;

struct Storage {
  char* data = nullptr;  // an argument's, or the buffer's while that lives
  int64_t bytes = 0;     // 0 for an argument
  size_t last_task = 0;
  bool is_returned = false;
  std::unique_ptr<pool::Buffer> buffer;
};

struct Tensor {
  Tensor() {}  // NOLINT(modernize-use-equals-default): must not zero the view's storage

  const Dims& shape() const { return view.shape; }
  int rank() const { return view.shape.size(); }
  DType dtype() const { return view.dtype; }
  strides::Strided in_torch() const { return {view.shape, strides}; }

  View view;  // how it really lies. Its `data` is set just before each use
  Storage* storage = nullptr;
  int64_t offset = 0;
  // How PyTorch would have laid it out, in elements. Only results are given that layout.
  Dims strides;
  // The call that will compute it. Until then, only its shape, dtype and `strides` hold.
  Deferred* deferred = nullptr;
};

// With these strides in elements.
Layout layout_of(DType dtype, const Dims& shape, const Dims& strides);

// What a run needs of the process around it.
class Runner : public calls::Host {
 public:
  // Around each call of an operation.
  virtual void run_call(const Plan& plan, const std::function<void()>& call) const = 0;
  // Between tasks. It may throw, to end the run.
  virtual void poll() const = 0;

 protected:
  ~Runner() = default;
};

class Schedule {
 public:
  using Tensors = SmallVector<Tensor*>;
  using Views = SmallVector<const View*>;
  using Kernel = void (*)(const Views& views);

  // `host` is for building plans.
  Schedule(const calls::Host& host, Cache& cache) : host_(host), cache_(cache) {}

  // With no memory yet.
  Tensor& add_tensor() { return tensors_.add(); }
  Tensor& alias(const Tensor& tensor) { return tensors_.add(tensor); }
  // Its view must stay valid until the run ends.
  void borrow(Tensor& tensor);
  Tensor& allocate(const Layout& layout);

  // `key` has all but the inputs, of which some may be null. The result lies as the plan chooses,
  // unless a convolution is to write channels-last `images` of a dtype. It is `place` if that has
  // its dtype and shape.
  Tensor& call(Key& key, const Tensors& inputs, std::optional<DType> images = {},
               Tensor* place = nullptr);
  // Any other work. The kernel gets the tensors' views.
  void add_task(Kernel kernel, const Tensors& tensors);
  void copy(Tensor& from, Tensor& to);

  // Whether the process's other threads should go on meanwhile.
  bool is_long() const;
  // Frees each buffer after its last use, unless it is returned.
  void run(const Runner& runner);

 private:
  struct Task {
    Cache::PlanPtr plan;
    Kernel kernel;
    Tensors tensors;  // a plan's result is the last
  };

  void add(Cache::PlanPtr plan, Kernel kernel, const Tensors& tensors);
  void run_plan(const Runner& runner, const Plan& plan, Views& views);

  const calls::Host& host_;
  Cache& cache_;
  calls::Unstored unstored_;
  Arena<Tensor> tensors_;
  Arena<Storage> storages_;
  Arena<Task> tasks_;
  size_t task_count_ = 0;
  int64_t bytes_ = 0;  // of the largest buffer
  bool has_long_call_ = false;
};

}  // namespace dnnact::program
