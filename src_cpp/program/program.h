// A list of instructions, each of which gives one value. It holds no shape, so one program serves
// all. It may come from a file: docs/model-files.md describes each instruction.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/element.h"
#include "cache/operation.h"
#include "ops/general/functions.h"
#include "ops/general/reductions.h"

namespace dnnact::program {

class Planner;

// Ten times what the largest models have.
constexpr size_t kMostInstructions = 250'000;

enum class Padding : uint8_t { kConstant, kReflect, kReplicate, kCircular };

// A text among the operands, with all that it can stand for. So no run compares strings.
struct Name {
  explicit Name(std::string spelling);

  std::string text;
  const Operation* operation;
  const general::Function* function;
  std::optional<general::Reduction> reduction;
  std::optional<Element> element;
  std::optional<Padding> padding;
};

struct Operand {
  enum Kind : uint8_t { kNone, kInteger, kReal, kValue, kName, kList };

  Kind kind = kNone;
  int64_t integer = 0;  // for a value, the position of the instruction that gives it
  double real = 0;
  const Name* name = nullptr;
  std::vector<Operand> items;
};

struct Instruction {
  void (*plan)(Planner&);
  std::vector<Operand> operands;
};

// Once it is built it is immutable, and so safe from any thread.
class Program {
 public:
  Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() = default;

  const Name& name(const std::string& text);
  // Refuses one that is unknown, has too few or too many operands, or reads a later value. What
  // depends on the operands' kinds and sizes is checked when it is planned.
  void add(const std::string& kind, std::vector<Operand> operands);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  // No other program of this process has it.
  int64_t serial() const { return serial_; }

 private:
  void check_order(const std::vector<Operand>& operands) const;

  const int64_t serial_;
  std::vector<Instruction> instructions_;
  std::map<std::string, Name> names_;
};

}  // namespace dnnact::program
