// Arrays as matrices, whose rows are all the leading axes.
#pragma once

#include <memory>
#include <optional>

#include "base/view.h"
#include "runtime/pool.h"
#include "runtime/thread_buffer.h"

namespace dnnact {

struct Range {
  int64_t first;
  int64_t count;
};

struct Matrix {
  char* data = nullptr;
  DType dtype = DType::kFloat32;
  bool byte_swapped = false;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;  // in bytes
  int64_t column_stride = 0;

  static Matrix dense(char* data, DType dtype, int64_t rows, int64_t columns) {
    return {data, dtype, false, rows, columns, columns * size_of(dtype), size_of(dtype)};
  }

  char* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix transposed() const {
    return {data, dtype, byte_swapped, columns, rows, column_stride, row_stride};
  }
  Matrix part(Range down, Range across) const {
    return {at(down.first, across.first),
            dtype,
            byte_swapped,
            down.count,
            across.count,
            row_stride,
            column_stride};
  }
  // Whether kernels can read a row where it lies.
  bool has_plain_rows() const {
    return !byte_swapped && (columns <= 1 || column_stride == size_of(dtype));
  }
  View view() const {
    return {{dtype, {rows, columns}, {row_stride, column_stride}}, data, byte_swapped};
  }
};

// Nothing if the leading axes have no one stride. A vector is one row.
std::optional<Matrix> as_matrix(const View& view);

// On the calling thread, between any layouts and dtypes.
void copy(const Matrix& from, const Matrix& to);

// A dense array in C order, for as long as this lives.
class Temporary {
 public:
  Temporary(DType dtype, const Dims& shape);

  const View& view() const { return view_; }
  const Matrix& matrix() const { return matrix_; }

 private:
  View view_;
  pool::Buffer buffer_;
  Matrix matrix_;
};

// The array itself if it is a matrix; otherwise a copy, made in `temporary`.
Matrix matrix_or_copy(const View& view, std::unique_ptr<Temporary>& temporary);

// The array itself if `is_dense`; otherwise such a copy, made in `temporary`.
const View& dense_array(const View& view, DType dtype, std::unique_ptr<Temporary>& temporary);

// A matrix that is dense, in C order, aligned and of `dtype`: the one given, or else a copy.
Matrix dense_matrix(const Matrix& matrix, DType dtype, std::unique_ptr<Temporary>& temporary);
// The same in a thread's scratch memory.
const char* dense_or_copy(const Matrix& matrix, DType dtype, ThreadBuffer& scratch);

void add_floats(char* terms, char* sums, int64_t count);
// In each run of `parts` rows of float32, adds the others to the first. It takes a team.
void add_up(const Matrix& rows, int64_t parts);

// For primitives, which cannot add: lets `produce` write the first terms into `sums`, and adds any
// later ones. Both are float32.
template <class Produce>
void add_to(char* sums, int64_t count, bool is_first, const Produce& produce) {
  if (is_first) return produce(sums);
  const pool::Buffer terms(count * sizeof(float));
  produce(terms.data());
  add_floats(terms.data(), sums, count);
}

}  // namespace dnnact
