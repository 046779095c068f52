// A stretch of a PyTorch graph, as a list of instructions over numbered values. It holds no shape,
// so one program serves all.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/key.h"

namespace dnnact::program {

struct Tensor;
class Planner;

// What an instruction reads or gives.
struct Operand {
  Operand() {}  // NOLINT(modernize-use-equals-default): must not zero the list's storage

  enum Kind : uint8_t { kNone, kFlag, kInteger, kIntegers, kReal, kDType, kTensor };

  Kind kind = kNone;
  DType dtype = DType::kFloat32;
  double real = 0;  // also an integer's value
  Dims integers;
  Tensor* tensor = nullptr;
};

// How PyTorch lays out the result of an elementwise operation.
enum class Striding : uint8_t {
  kSorted,     // by the strides of all operands
  kPreserved,  // as `empty_like` does
  kInPlace,
  kWrittenOut,  // by several operations, which agree only on the usual layouts
};

struct Instruction {
  // What becomes of its first result.
  enum Use : uint8_t {
    kShared,
    kOnce,      // one instruction reads it, and may take this one into its own call
    kAsGate,    // the same, and that one multiplies it by a tensor
    kReturned,  // no instruction reads it
    kSharedAndReturned,
  };

  // As `Program` is given them.
  std::string kind;
  std::string name;  // of an operation, for the kinds that serve several
  Striding striding = Striding::kSorted;
  Operand constant;
  std::vector<int> inputs;
  int results = 1;

  void (*plan)(Planner&) = nullptr;
  const Operation* op = nullptr;
  // For an activation, the operations that end in it.
  const Operation* linear = nullptr;
  const Operation* conv = nullptr;
  const Operation* gated = nullptr;
  Use use = kShared;
};

// Immutable, and so safe from any thread.
class Program {
 public:
  // Values are numbered in the order in which the instructions give them. Refuses an instruction
  // that is unknown, or that reads a later value. With `autocast`, products run in that dtype.
  Program(std::vector<Instruction> instructions, std::vector<int> outputs,
          std::optional<DType> autocast);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  const std::vector<int>& outputs() const { return outputs_; }
  int value_count() const { return value_count_; }
  std::optional<DType> autocast() const { return autocast_; }

 private:
  void find_uses();

  std::vector<Instruction> instructions_;
  std::vector<int> outputs_;
  std::optional<DType> autocast_;
  int value_count_ = 0;
};

}  // namespace dnnact::program
