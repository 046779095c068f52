#include "ops/matrix.h"

#include "ops/elementwise/copy.h"
#include "ops/elementwise/cpu/flat.h"
#include "runtime/team.h"

namespace dnnact {
namespace {

bool is_dense(const Matrix& matrix, DType dtype) {
  return matrix.dtype == dtype && matrix.has_plain_rows() &&
         (matrix.rows == 1 || matrix.row_stride == matrix.columns * size_of(dtype)) &&
         reinterpret_cast<uintptr_t>(matrix.data) % size_of(dtype) == 0;
}

}  // namespace

std::optional<Matrix> as_matrix(const View& view) {
  const int last = view.shape.size() - 1;
  Matrix matrix{view.data,        view.dtype, view.byte_swapped, 1,
                view.shape[last], 0,          view.strides[last]};
  if (matrix.columns == 1) matrix.column_stride = size_of(view.dtype);
  bool merges = true;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (matrix.rows == 1) matrix.row_stride = view.strides[axis];
    merges = merges && view.strides[axis] == matrix.row_stride * matrix.rows;
    matrix.rows *= view.shape[axis];
  }
  if (matrix.rows == 1) matrix.row_stride = size_of(view.dtype);
  if (matrix.rows == 0 || matrix.columns == 0)
    return Matrix::dense(view.data, view.dtype, matrix.rows, matrix.columns);
  return merges ? std::optional(matrix) : std::nullopt;
}

void copy(const Matrix& from, const Matrix& to) {
  constexpr int64_t kShortestRow = 32;
  if (!from.has_plain_rows() || !to.has_plain_rows() ||
      (from.columns < kShortestRow && from.rows > 8))
    return elementwise::copy_alone(from.view(), to.view());
  for (int64_t row = 0; row < from.rows; ++row) {
    elementwise::convert(elementwise::dense_port(from.at(row, 0), from.dtype),
                         elementwise::dense_port(to.at(row, 0), to.dtype), from.columns);
  }
}

Temporary::Temporary(DType dtype, const Dims& shape)
    : view_{dense_layout(dtype, shape, {})}, buffer_(element_count(shape) * size_of(dtype)) {
  view_.data = buffer_.data();
  matrix_ = as_matrix(view_).value_or(Matrix{});
}

Matrix matrix_or_copy(const View& view, std::unique_ptr<Temporary>& temporary) {
  if (const std::optional<Matrix> matrix = as_matrix(view)) return *matrix;
  temporary = std::make_unique<Temporary>(view.dtype, view.shape);
  elementwise::copy(view, temporary->view());
  return temporary->matrix();
}

const View& dense_array(const View& view, DType dtype, std::unique_ptr<Temporary>& temporary) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): callers pass views that live on
  if (is_dense(view, dtype)) return view;
  temporary = std::make_unique<Temporary>(dtype, view.shape);
  elementwise::copy(view, temporary->view());
  return temporary->view();
}

Matrix dense_matrix(const Matrix& matrix, DType dtype, std::unique_ptr<Temporary>& temporary) {
  if (is_dense(matrix, dtype)) return matrix;
  temporary = std::make_unique<Temporary>(dtype, Dims{matrix.rows, matrix.columns});
  elementwise::copy(matrix.view(), temporary->view());
  return temporary->matrix();
}

const char* dense_or_copy(const Matrix& matrix, DType dtype, ThreadBuffer& scratch) {
  if (is_dense(matrix, dtype)) return matrix.data;
  char* data = scratch.take(matrix.rows * matrix.columns * size_of(dtype));
  copy(matrix, Matrix::dense(data, dtype, matrix.rows, matrix.columns));
  return data;
}

void add_floats(char* terms, char* sums, int64_t count) {
  using namespace elementwise;
  convert(dense_port(terms, DType::kFloat32), dense_port(sums, DType::kFloat32, Store::kAdd),
          count);
}

void add_up(const Matrix& rows, int64_t parts) {
  constexpr int64_t kItemsPerTask = 48 << 10;
  const int64_t width = round_up<int64_t>(divide_up(kItemsPerTask, parts), 64);
  const int64_t across = divide_up(rows.columns, width);
  Team(rows.rows * rows.columns / kItemsPerTask)
      .for_each(rows.rows / parts * across, [&](int64_t task) {
        const int64_t row = task / across * parts;
        const int64_t first = task % across * width;
        for (int64_t part = 1; part < parts; ++part)
          add_floats(rows.at(row + part, first), rows.at(row, first),
                     std::min(width, rows.columns - first));
      });
}

}  // namespace dnnact
