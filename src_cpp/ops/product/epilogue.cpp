#include "ops/product/epilogue.h"

#include <algorithm>

#include "ops/elementwise/cpu/flat.h"

namespace dnnact::product {

using namespace elementwise;

constexpr int64_t kRowsAhead = 4;
constexpr int64_t kMostPrefetched = 1024;

void Epilogue::operator()(const Matrix& sums, int64_t first_row, int64_t first_column) const {
  const FlatKernel add(addition(), Pass::kForward, compute, nullptr);
  const FlatKernel finish(activation != nullptr ? *activation : addition(), Pass::kForward, compute,
                          nullptr);
  // Rows that follow each other in every matrix are one run.
  const auto has_gaps = [&sums](const Matrix& matrix) {
    return matrix.data != nullptr && matrix.row_stride != sums.columns * size_of(matrix.dtype);
  };
  const bool is_flat = bias.data == nullptr && !has_gaps(sums) && !has_gaps(out) &&
                       !has_gaps(addend) && !has_gaps(kept);
  const int64_t rows = is_flat ? 1 : sums.rows;
  // The kernels add one operand themselves.
  const bool fuses_addend =
      addend.data != nullptr && bias.data == nullptr && kernels_take(compute, addend.dtype);
  Tile tile = blank_tile(compute, reals);
  tile.count = is_flat ? sums.rows * sums.columns : sums.columns;
  if (bias.data != nullptr) tile.ports[kInY] = dense_port(bias.at(0, first_column), bias.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    const auto row_of = [&](const Matrix& matrix) {
      return dense_port(matrix.at(first_row + row, first_column), matrix.dtype);
    };
    // A row of the block is too short for the processor to see it coming.
    if (row + kRowsAhead < rows) {
      for (const Matrix* matrix : {&out, &addend}) {
        if (matrix->data == nullptr) continue;
        const char* ahead = matrix->at(first_row + row + kRowsAhead, first_column);
        const int64_t bytes = std::min(tile.count * size_of(matrix->dtype), kMostPrefetched);
        for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(ahead + at, 1);
      }
    }
    tile.ports[kInX] = dense_port(sums.at(row, 0), compute);
    if (fuses_addend) {
      tile.ports[kInY] = row_of(addend);
    } else if (addend.data != nullptr) {
      convert(row_of(addend), dense_port(sums.at(row, 0), compute, Store::kAdd), tile.count);
    }
    if (kept.data != nullptr) {
      tile.ports[kOutX] = row_of(kept);
      add(tile);
    }
    tile.ports[kOutX] = row_of(out);
    if (activation != nullptr || bias.data != nullptr || fuses_addend) {
      finish(tile);
    } else if (tile.ports[kOutX].data != tile.ports[kInX].data) {
      convert(tile.ports[kInX], tile.ports[kOutX], tile.count);
    }
  }
}

}  // namespace dnnact::product
