#include "ops/quantized/rows.h"

namespace dnnact::quantized {

void quantize(const Matrix& matrix, const Rows& to) {
  // Rows that lie across memory are gathered a cache line's worth at a time.
  constexpr int64_t kGathered = 16;
  thread_local ThreadBuffer rotated;
  const int64_t padded = padded_depth(matrix.columns);
  auto* room = reinterpret_cast<float*>(rotated.take(padded * size_of(DType::kFloat32)));
  pool::Scratch gathered;
  for (int64_t first = 0; first < matrix.rows; first += kGathered) {
    Matrix part =
        matrix.part({first, std::min(kGathered, matrix.rows - first)}, {0, matrix.columns});
    if (!part.has_plain_rows()) {
      char* data = gathered.take(part.rows * part.columns * size_of(part.dtype));
      const Matrix plain = Matrix::dense(data, part.dtype, part.rows, part.columns);
      copy(std::exchange(part, plain), plain);
    }
    for (int64_t row = first; row < first + part.rows; ++row) {
      int8_t* values = to.values + row * to.stride;
      to.facts[row] =
          kernels().quantize(part.at(row - first, 0), part.dtype, part.columns, room, values);
      if (to.excess != nullptr)
        multiplier().take_excess(values, padded, to.excess + row * to.excess_stride);
    }
  }
}

QuantizedRows::QuantizedRows(const Matrix& x, Reader reader, const Team& team) {
  constexpr int64_t kItemsPerTask = 2 << 10;
  const int64_t padded = padded_depth(x.columns);
  const bool is_own = reader == Reader::kOwnKernels;
  // An odd number of cache lines keeps rows from sharing cache sets. oneDNN's must be dense.
  rows_.stride = is_own ? padded | 64 : padded;
  if (is_own && multiplier().take_excess != nullptr)
    rows_.excess_stride = (padded / kGroup + 1) | 8;
  const int64_t facts_at = x.rows * rows_.stride;
  const int64_t excess_at = facts_at + x.rows * int64_t{sizeof(RowFacts)};
  char* data = memory_.take(excess_at + x.rows * rows_.excess_stride * sizeof(Excess));
  rows_.values = reinterpret_cast<int8_t*>(data);
  rows_.facts = reinterpret_cast<RowFacts*>(data + facts_at);
  if (rows_.excess_stride > 0) rows_.excess = reinterpret_cast<Excess*>(data + excess_at);

  if (team.size() == 1 || x.rows * padded <= 3 * kItemsPerTask) {
    const FloatMode mode(false);
    quantize(x, rows_);
    return;
  }
  const int64_t height =
      round_up<int64_t>(divide_up(kItemsPerTask, padded), x.has_plain_rows() ? 1 : 16);
  team.for_each(divide_up(x.rows, height), [&](int64_t task) {
    const int64_t first = task * height;
    quantize(x.part({first, std::min(height, x.rows - first)}, {0, x.columns}), from(first));
  });
}

Rows QuantizedRows::from(int64_t row) const {
  return {rows_.values + row * rows_.stride, rows_.stride, rows_.facts + row,
          rows_.excess + row * rows_.excess_stride, rows_.excess_stride};
}

}  // namespace dnnact::quantized
