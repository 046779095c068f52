// What linear and conv share: activation(product(x, weight) + bias + residual).
#pragma once

#include <string>
#include <vector>

#include "cache/key.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::product {

enum Input : uint8_t { kX, kWeight, kBias, kResidual };

// A request for the CPU, whose activation's parameters make sense.
struct Fusion {
  // Refuses a bias or a residual that does not fit a result of this shape.
  void check_addends(const Dims& shape) const;
  Packing packing() const { return request.inputs[kWeight].packing; }
  // Whether both operands are or may be rounded to it, and oneDNN can multiply them. Otherwise it
  // gets float32.
  bool multiplies_bfloat16() const;

  Request request;
  const elementwise::FormulaInfo* activation;  // bias_activation's formula, or null
  elementwise::Reals reals;
  DType dtype;  // the result's
  DType compute;
  Features features;
};

// The operation alone, and with each activation, whose parameters come before `own`.
using Planner = std::unique_ptr<Plan> (*)(const Key& key, Fusion&& fusion);
void add_fusions(std::vector<Operation>& operations, const std::string& name,
                 const std::vector<Parameter>& own, Planner plan);

}  // namespace dnnact::product
