#include "program/program.h"

#include <atomic>

#include "base/errors.h"
#include "ops/catalog.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

struct Kind {
  const char* name;
  void (*plan)(Planner&);
  size_t operands;
  size_t optional = 0;  // of those, the last may be left out
};

constexpr Kind kKinds[] = {
    {"argument", argument, 1}, {"input", input, 4},     {"constant", constant, 1},
    {"size", size, 2},         {"require", require, 2}, {"output", output, 2},
    {"reshape", reshape, 2},   {"permute", permute, 2}, {"expand", expand, 2},
    {"slice", slice, 5},       {"select", select, 3},   {"cast", cast, 2},
    {"cat", cat, 2},           {"pad", pad, 4},         {"number", number, 2},
    {"arange", arange, 1},     {"compute", compute, 3}, {"reduce", reduce, 3},
    {"index", index, 3},       {"gather", gather, 3},   {"call", call, 3},
    {"conv", conv, 5, 1},      {"matmul", matmul, 2},
};

constexpr const char* kPaddingNames[] = {"constant", "reflect", "replicate", "circular"};

std::atomic<int64_t> programs_made{0};

template <class Choice, size_t kCount>
std::optional<Choice> choice_named(const char* const (&names)[kCount], const std::string& text) {
  const auto* found = std::find(names, names + kCount, text);
  if (found == names + kCount) return std::nullopt;
  return static_cast<Choice>(found - names);
}

}  // namespace

Name::Name(std::string spelling)
    : text(std::move(spelling)),
      operation(operation_named(text)),
      function(general::function_named(text)),
      reduction(choice_named<general::Reduction>(general::kReductionNames, text)),
      element(choice_named<Element>(kElementNames, text)),
      padding(choice_named<Padding>(kPaddingNames, text)) {}

Program::Program() : serial_(++programs_made) {}

const Name& Program::name(const std::string& text) {
  return names_.try_emplace(text, text).first->second;
}

void Program::add(const std::string& kind, std::vector<Operand> operands) {
  if (instructions_.size() == kMostInstructions)
    refuse(Fault::kValue, "a program has at most ", kMostInstructions, " instructions");
  const auto* found = std::find_if(std::begin(kKinds), std::end(kKinds),
                                   [&kind](const Kind& own) { return kind == own.name; });
  if (found == std::end(kKinds)) refuse(Fault::kValue, "an instruction is unknown");
  if (operands.size() > found->operands || operands.size() + found->optional < found->operands)
    refuse(Fault::kValue, kind, " takes ", found->operands, " operands");
  operands.resize(found->operands);
  check_order(operands);
  instructions_.push_back({found->plan, std::move(operands)});
}

void Program::check_order(const std::vector<Operand>& operands) const {
  for (const Operand& operand : operands) {
    if (operand.kind == Operand::kValue &&
        static_cast<size_t>(operand.integer) >= instructions_.size())
      refuse(Fault::kValue, "value ", operand.integer, " is read before it is made");
    check_order(operand.items);
  }
}

}  // namespace dnnact::program
