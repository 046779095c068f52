// The structs of formulas/list.h as run-time data.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/elementwise/formulas/formula.h"

namespace dnnact::elementwise {

using formulas::Pairing;
using Reals = std::array<double, 2>;

struct FormulaInfo {
  int row;           // in each backend's table
  std::string name;  // such as "gelu" or "bias_activation:gelu"
  std::vector<const char*> input_names;
  std::vector<Parameter> parameters;
  Pairing pairing;
  bool is_fused;
  bool is_variant;
  bool copies;
  bool flushes;
  bool is_cheap;
  bool has_from_output;
  std::array<formulas::Reads, 2> reads;  // by each gradient
  const char* (*fault)(const Reals&);
  bool (*output_is_ambiguous)(const Reals&);

  int input_count() const { return static_cast<int>(input_names.size()); }
};

const std::vector<FormulaInfo>& all_formulas();
const FormulaInfo& identity();
const FormulaInfo& addition();

}  // namespace dnnact::elementwise
