// Turns a program and the layouts of its arguments into an executable, one instruction at a time.
// Nothing is computed, counted or allocated until all of it has been accepted.
#pragma once

#include "base/arena.h"
#include "base/errors.h"
#include "program/executable.h"
#include "program/program.h"

namespace dnnact::program {

struct Storage {
  Home home;
  int64_t bytes = 0;
  // The tasks that use it first and last, if it is in the arena.
  int64_t first_task = -1;
  int64_t last_task = -1;
};

// Its `data` is null. It lies `offset` bytes into its storage.
struct Tensor : TypedView {
  int rank() const { return shape.size(); }
  bool is_empty() const { return element_count(shape) == 0; }

  Storage* storage = nullptr;
  int64_t offset = 0;
};
using Tensors = SmallVector<const Tensor*>;

// What one call may take. A program from a file must not get more by asking for it.
struct Limits {
  double bytes;
  double work;  // in multiplications, and bytes written
};

template <class... Parts>
void check(bool holds, const Parts&... message) {
  if (!holds) refuse(Fault::kValue, message...);
}

class Planner {
 public:
  struct Given {
    const Program& program;
    const Arguments& arguments;
    const Arguments& constants;
    Backend backend;
    Limits limits;
  };

  // The plans that it builds go to `unstored`.
  Planner(const Given& given, const calls::Host& host, Cache& cache, calls::Unstored& unstored)
      : given_(given), host_(host), cache_(cache), unstored_(unstored) {}

  std::shared_ptr<const Executable> plan();

  // The rest is for the instructions. These read an operand, and refuse one of another kind.
  const Operand& operand(int i) const { return current_->operands[i]; }
  bool is_none(const Operand& operand) const;
  bool is_tensor(const Operand& operand) const;
  bool is_real(const Operand& operand) const;
  int64_t integer(const Operand& operand) const;
  double real(const Operand& operand) const;  // or an integer
  Dims integers(const Operand& operand) const;
  int axis(const Operand& operand, int rank) const;
  // Only `any_tensor` may be packed.
  const Tensor& tensor(const Operand& operand) const;
  const Tensor& any_tensor(const Operand& operand) const;
  static const std::vector<Operand>& list(const Operand& operand);
  static const Name& name(const Operand& operand);
  static Element element(const Operand& operand);

  // The instruction's value. Without one of these, it is None.
  void give(const Tensor& tensor);
  void give_integer(int64_t integer);
  void give_real(double real);
  void give_argument(Home::Kind kind, int64_t position);

  Backend backend() const { return given_.backend; }
  Tensor& alias(const Tensor& tensor) { return tensors_.add(tensor); }
  // Dense, in a memory order as `find_memory_order` gives it.
  Tensor& allocate(Element element, const Dims& shape, const Dims& order = {});
  Tensor& allocate(Element element, const Layout& dense);
  // Without axes, in int64 or float64.
  Tensor& number(int64_t integer);
  Tensor& number(double real);
  // A view of another shape, if x broadcasts to that.
  Tensor& broadcast(const Tensor& x, const Dims& shape);

  void add_task(Kernel kernel, const Tensors& tensors, const Option& option = {});
  void copy(const Tensor& from, const Tensor& to);
  // Completes the key with the inputs, of which some may be null. Gives the plan, which `add_call`
  // then takes with the same inputs and the result.
  Cache::PlanPtr find_plan(Key& key, const Tensors& inputs);
  void add_call(const Cache::PlanPtr& plan, const Tensors& tensors, int repeated_axes = 0);
  // `dense` has x's shape.
  void add_output(const Tensor& x, const Layout& dense);

 private:
  struct Value {
    enum Kind : uint8_t { kNone, kInteger, kReal, kTensor };

    Kind kind = kNone;
    int64_t integer = 0;
    double real = 0;
    const Tensor* tensor = nullptr;
  };

  Value value_of(const Operand& operand) const;
  void add(Executable::Task task, const Tensors& tensors, double work);
  void check_size(const Tensor& tensor) const;
  void place_storages();

  const Given given_;
  const calls::Host& host_;
  Cache& cache_;
  calls::Unstored& unstored_;
  const std::shared_ptr<Executable> made_ = std::make_shared<Executable>();
  const Instruction* current_ = nullptr;
  std::vector<Value> values_;
  Arena<Tensor> tensors_;
  Arena<Storage> storages_;
  Storage numbers_{{Home::kNumbers}};
  std::vector<const Tensor*> used_;               // by the tasks, in order
  std::unordered_map<Cache::PlanPtr, int> keys_;  // the position of each plan's
  double output_bytes_ = 0;
  double work_ = 0;
};

// The shape to which both broadcast.
Dims common_shape(const Dims& a, const Dims& b);
Dims order_of(const Layout& layout);
// Whether they differ only in the strides of axes of size 1.
bool lies_like(const Layout& layout, const Layout& other);

}  // namespace dnnact::program
