#include "ops/linear/epilogue.h"

#include <algorithm>

#include "ops/elementwise/cpu/flat.h"

namespace dnnact::linear {

using namespace elementwise;

constexpr int64_t kRowsAhead = 4;
constexpr int64_t kMostPrefetched = 1024;

void Epilogue::operator()(const Matrix& sums, int64_t first_row, int64_t first_column) const {
  const FlatKernel add(addition(), Pass::kForward, compute, nullptr);
  const FlatKernel finish(activation != nullptr ? *activation : addition(), Pass::kForward, compute,
                          nullptr);
  Tile tile = blank_tile(compute, reals);
  tile.count = sums.columns;
  if (bias.data != nullptr) tile.ports[kInY] = dense_port(bias.at(0, first_column), bias.dtype);
  for (int64_t row = 0; row < sums.rows; ++row) {
    const auto row_of = [&](const Matrix& matrix) {
      return dense_port(matrix.at(first_row + row, first_column), matrix.dtype);
    };
    // A row of the block is too short for the processor to see it coming.
    if (row + kRowsAhead < sums.rows) {
      const char* ahead = out.at(first_row + row + kRowsAhead, first_column);
      const int64_t bytes = std::min(tile.count * size_of(out.dtype), kMostPrefetched);
      for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(ahead + at, 1);
    }
    tile.ports[kInX] = dense_port(sums.at(row, 0), compute);
    if (addend.data != nullptr)
      convert(row_of(addend), dense_port(sums.at(row, 0), compute, Store::kAdd), tile.count);
    if (kept.data != nullptr) {
      tile.ports[kOutX] = row_of(kept);
      add(tile);
    }
    tile.ports[kOutX] = row_of(out);
    if (activation != nullptr || bias.data != nullptr) {
      finish(tile);
    } else {
      convert(tile.ports[kInX], tile.ports[kOutX], tile.count);
    }
  }
}

}  // namespace dnnact::linear
