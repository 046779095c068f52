// The structs of ops/list.h as run-time data.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/list.h"

namespace dnnact {

using ops::Pairing;
using ops::ParameterKind;
using ops::Pass;
using Reals = std::array<double, 2>;

struct Operation {
  int id;
  std::string name;  // such as "gelu" or "bias_activation:gelu"
  bool is_variant;   // of the operation before it: tanh-gelu, seeded rrelu
  bool is_fused;
  Pairing pairing;
  bool flushes;
  bool is_cheap;
  bool has_from_output;
  std::array<ops::Reads, 2> reads;  // by each gradient
  std::vector<ops::Parameter> parameters;
  const char* (*fault)(const Reals&);
  bool (*output_is_ambiguous)(const Reals&);

  int input_count() const {
    return pairing == Pairing::kBroadcast || pairing == Pairing::kAlongAxis ? 2 : 1;
  }
  bool is_sum() const { return id == ops::kIdentityId; }
  const char* input_name(int index) const;
};

const std::vector<Operation>& catalog();

}  // namespace dnnact
