#include "program/program.h"

#include "base/errors.h"
#include "ops/catalog.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

// More than any model has, and few enough to count in an int.
constexpr size_t kMostInstructions = 1'000'000;
constexpr int kMostResults = 64;

struct Kind {
  const char* name;
  void (*plan)(Planner&);
  // How many inputs the operation that it names must have. 0 if it names none, or checks itself.
  size_t inputs_of_op = 0;
};

constexpr Kind kKinds[] = {
    {"argument", argument},
    {"constant", constant},
    {"view", view},
    {"reshape", reshape},
    {"flatten", flatten},
    {"contiguous", contiguous},
    {"transpose", transpose},
    {"permute", permute},
    {"unsqueeze", unsqueeze},
    {"expand", expand},
    {"index", index},
    {"split", split},
    {"chunk", chunk},
    {"unbind", unbind},
    {"cast", cast},
    {"cat", cat},
    {"pad", pad},
    {"arithmetic", arithmetic, 2},
    {"negate", negate, 2},
    {"activation", activation, 1},
    {"softmax", softmax, 1},
    {"norm", norm},
    {"attention", attention, 4},
    {"linear", linear, 4},
    {"addmm", addmm, 4},
    {"matmul", matmul, 4},
    {"conv", conv, 4},
    {"pool", pool, 1},
    {"adaptive_pool", adaptive_pool, 1},
    {"mean", mean, 1},
};

void resolve(Instruction& instruction) {
  const auto* kind = std::find_if(std::begin(kKinds), std::end(kKinds),
                                  [&](const Kind& own) { return instruction.kind == own.name; });
  if (kind == std::end(kKinds)) refuse(Fault::kValue, "unknown instruction ", instruction.kind);
  instruction.plan = kind->plan;
  instruction.op = operation_named(instruction.name);
  if (kind->inputs_of_op > 0 &&
      (instruction.op == nullptr || instruction.op->inputs.size() != kind->inputs_of_op))
    refuse(Fault::kValue, "'", instruction.name, "' is no operation for ", instruction.kind);
  if (kind->plan != activation) return;
  instruction.linear = operation_named("linear:" + instruction.name);
  instruction.conv = operation_named("conv:" + instruction.name);
  instruction.gated = operation_named("gated_activation:" + instruction.name);
}

}  // namespace

Program::Program(std::vector<Instruction> instructions, std::vector<int> outputs,
                 std::optional<DType> autocast)
    : instructions_(std::move(instructions)), outputs_(std::move(outputs)), autocast_(autocast) {
  const auto check = [this](const std::vector<int>& values) {
    for (const int value : values) {
      if (value < 0 || value >= value_count_)
        refuse(Fault::kValue, "value ", value, " is read before it is made");
    }
  };
  if (instructions_.size() > kMostInstructions)
    refuse(Fault::kValue, "a program has at most ", kMostInstructions, " instructions");
  for (Instruction& instruction : instructions_) {
    resolve(instruction);
    check(instruction.inputs);
    if (instruction.results < 1 || instruction.results > kMostResults)
      refuse(Fault::kValue, "an instruction has 1 to ", kMostResults, " results");
    value_count_ += instruction.results;
  }
  check(outputs_);
  find_uses();
}

void Program::find_uses() {
  std::vector<Instruction*> makers;
  std::vector<int> reads(value_count_);
  std::vector<const Instruction*> readers(value_count_);
  for (Instruction& instruction : instructions_) {
    makers.insert(makers.end(), instruction.results, &instruction);
    for (const int value : instruction.inputs) {
      ++reads[value];
      readers[value] = &instruction;
    }
  }
  const auto is_tensor = [&makers](int value) { return makers[value]->plan != constant; };
  for (int value = 0; value < value_count_; ++value) {
    if (reads[value] != 1 || makers[value]->results > 1) continue;
    const std::vector<int>& factors = readers[value]->inputs;
    const bool is_gate = readers[value]->plan == arithmetic && readers[value]->name == "mul" &&
                         std::all_of(factors.begin(), factors.end(), is_tensor);
    makers[value]->use = is_gate ? Instruction::kAsGate : Instruction::kOnce;
  }
  for (const int value : outputs_)
    makers[value]->use =
        reads[value] == 0 ? Instruction::kReturned : Instruction::kSharedAndReturned;
}

}  // namespace dnnact::program
