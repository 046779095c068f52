// Turns a program and its arguments into a schedule, one instruction at a time.
#pragma once

#include "base/errors.h"
#include "program/program.h"
#include "program/schedule.h"

namespace dnnact::program {

// The frozen form of some weights.
struct Derived {
  const PackedWeight* weight = nullptr;  // null if the plain ones are to be used
  const View* bias = nullptr;            // if it has one of its own
};

// What a run is given. All of it must stay valid until the run ends.
class Arguments {
 public:
  // For a tensor it fills in the view and PyTorch's strides. It may refuse.
  virtual void read(int64_t position, Operand& operand, Tensor& tensor) = 0;
  // `rows` is how many of x will meet the weight.
  virtual Derived derive(int64_t derivation, int64_t rows) = 0;

 protected:
  ~Arguments() = default;
};

// A call that waits for the reader of its result, which may become part of it.
struct Deferred {
  enum Kind : uint8_t { kLinear, kConv, kActivation };

  Kind kind;
  const Instruction* source;
  const Operation* op;
  Schedule::Tensors inputs;
  SmallVector<Value, 2> parameters;
  Dims shape;  // of the call's own result, which may have been reshaped since
  bool has_activation = false;
};

template <class... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) refuse(Fault::kUnsupported, message...);
}

// A negative axis counts from the end.
int wrapped(int64_t axis, int rank);

class Planner {
 public:
  Planner(const Program& program, Arguments& arguments, Schedule& schedule, Backend backend)
      : program_(program), arguments_(arguments), schedule_(schedule), backend_(backend) {}

  // Returns the outputs. Each has a storage of its own, laid out as PyTorch's would be.
  std::vector<Tensor*> plan();
  // After a refusal, the instruction that it was for.
  int64_t position() const { return current_ - program_.instructions().data(); }

  // The rest is for the instructions.
  const Instruction& instruction() const { return *current_; }
  Schedule& schedule() const { return schedule_; }
  Arguments& arguments() const { return arguments_; }
  Backend backend() const { return backend_; }
  std::optional<DType> autocast() const { return program_.autocast(); }

  // These read an operand, and refuse one of another kind.
  int count() const { return static_cast<int>(current_->inputs.size()); }
  const Operand& operand(int i) const;
  bool is_none(int i) const { return operand(i).kind == Operand::kNone; }
  bool flag(int i) const;
  int64_t integer(int i) const;
  double real(int i) const;
  // An integer, or a list of them.
  const Dims& integers(int i) const;
  // All from the `first` on: integers, or one list.
  Dims rest(int first) const;
  DType dtype(int i) const;
  // Of floats, and not empty. It may be deferred.
  Tensor& lazy_tensor(int i) const;
  Tensor& tensor(int i) { return computed(lazy_tensor(i)); }
  Tensor* optional_tensor(int i) { return is_none(i) ? nullptr : &tensor(i); }

  void give(const Operand& operand) { values_.push_back(&operand); }
  void give(Tensor& tensor, const Dims& strides);
  Operand& add_operand() { return operands_.add(); }

  // A key with the backend that the user has chosen. Small steps between calls take `auto`.
  Key key_for(const Operation& op) const;
  Tensor& defer(const Deferred& call, DType dtype, const Dims& shape);
  // Schedules its call, if that is deferred. A returned convolution follows PyTorch's layout.
  // The call writes into `place` if it can, and the tensor then has that storage.
  Tensor& computed(Tensor& tensor, bool is_returned = false, Tensor* place = nullptr);
  Tensor& number(double value);
  // These copy only if they must.
  Tensor& converted(Tensor& x, DType dtype);
  Tensor& reshaped(Tensor& x, const Dims& shape);
  Tensor& laid_out(Tensor& x, const Dims& strides);

 private:
  Tensor& returned(const Operand& value);

  const Program& program_;
  Arguments& arguments_;
  Schedule& schedule_;
  const Backend backend_;
  const Instruction* current_ = nullptr;
  std::vector<const Operand*> values_;
  Arena<Operand> operands_;
  Arena<Deferred> deferred_;
};

}  // namespace dnnact::program
