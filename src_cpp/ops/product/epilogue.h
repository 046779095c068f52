// What happens to a block of sums while it is still in the cache.
#pragma once

#include "ops/elementwise/formula_info.h"
#include "ops/matrix.h"

namespace dnnact::product {

// out = activation(sums + addend + bias). Every matrix has plain rows, and an unused one no data.
struct Epilogue {
  DType compute;
  Matrix out;
  Matrix addend = {};  // a residual, or `out` itself to accumulate
  Matrix bias = {};    // one row, of a dtype that the elementwise kernels take
  Matrix kept = {};    // gets the activation's argument
  // bias_activation's formula, or null.
  const elementwise::FormulaInfo* activation = nullptr;
  elementwise::Reals reals{};

  // `sums` has the compute type and may be overwritten, or be `out`. It starts at this row and
  // column.
  void operator()(const Matrix& sums, int64_t first_row, int64_t first_column) const;
};

}  // namespace dnnact::product
