// A product on dnnact's own kernels. Nothing made from its operands outlives it.
#pragma once

#include "ops/product/epilogue.h"

namespace dnnact::linear {

using namespace product;

// epilogue(a (rows x depth) times the transpose of b (columns x depth)). `by_columns` says that b's
// first axis is its faster one, and with the depth and the dtypes it fixes the order of each sum.
void multiply(const Matrix& a, const Matrix& b, bool by_columns, const Epilogue& epilogue);
// The same on the calling thread, for a task of a team. Nothing is empty, and b lies by rows.
void multiply_alone(const Matrix& a, const Matrix& b, const Epilogue& epilogue);

}  // namespace dnnact::linear
