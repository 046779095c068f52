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
  const char* operations = "";  // that it may name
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
    {"arithmetic", arithmetic, "add sub mul div"},
    {"negate", negate, "mul"},
    {"rotary", rotary, "rotary"},
    {"activation", activation},
    {"softmax", softmax, "softmax log_softmax"},
    {"norm", norm, "layer_norm rms_norm"},
    {"attention", attention, "attention"},
    {"linear", linear, "linear"},
    {"addmm", addmm, "linear"},
    {"matmul", matmul, "linear"},
    {"conv", conv, "conv"},
    {"pool", pool, "max_pool average_pool"},
    {"adaptive_pool", adaptive_pool, "average_pool"},
    {"mean", mean, "average_pool"},
};

void resolve(Instruction& instruction) {
  const auto* kind = std::find_if(std::begin(kKinds), std::end(kKinds),
                                  [&](const Kind& own) { return instruction.kind == own.name; });
  if (kind == std::end(kKinds)) refuse(Fault::kValue, "unknown instruction ", instruction.kind);
  instruction.plan = kind->plan;
  instruction.op = operation_named(instruction.name);
  if (kind->plan == activation) {
    instruction.linear = operation_named("linear:" + instruction.name);
    instruction.conv = operation_named("conv:" + instruction.name);
    instruction.gated = operation_named("gated_activation:" + instruction.name);
  }
  const std::string names = std::string(" ") + kind->operations + " ";
  const bool is_known = instruction.op != nullptr || instruction.name.empty();
  const bool is_listed =
      instruction.linear != nullptr ||
      (kind->plan != activation && names.find(" " + instruction.name + " ") != std::string::npos);
  if (!is_known || !is_listed)
    refuse(Fault::kValue, "'", instruction.name, "' is no operation for ", instruction.kind);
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
