#include "ops/linear/cpu/strips.h"

#include <cstring>

#include "cache/shared_code.h"
#include "ops/linear/cpu/strip_loops.h"
#include "ops/product/packed_weight.h"

namespace dnnact::linear {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kHalf = DType::kBFloat16;

// A few of the weight's rows, transposed.
class Strip final : public product::BlockFormat {
 public:
  explicit Strip(int64_t depth) : depth_(depth) {}

  int64_t rows() const override { return kernels_for(kFloat).strip; }
  int64_t bytes() const override { return depth_ * rows() * size_of(kHalf); }
  void reorder(const View& weight, int64_t first_row, char* block) const override {
    const Matrix own = rows_of(weight, first_row);
    if (own.rows < rows()) std::memset(block, 0, bytes());
    copy(own, in(block, own.rows));
  }
  // Only gradients accumulate, and they are never in strips.
  void restore(const char* block, const View& weight, int64_t first_row,
               bool /*accumulate*/) const override {
    const Matrix own = rows_of(weight, first_row);
    copy(in(const_cast<char*>(block), own.rows), own);
  }

 private:
  Matrix rows_of(const View& weight, int64_t first) const {
    return as_matrix(weight).value_or(Matrix{}).part(
        {first, std::min(rows(), weight.shape[0] - first)}, {0, depth_});
  }
  Matrix in(char* block, int64_t count) const {
    return Matrix::dense(block, kHalf, depth_, rows()).transposed().part({0, count}, {0, depth_});
  }

  int64_t depth_;
};

}  // namespace

void multiply_strips(const Matrix& x, const PackedWeight& weight,
                     const product::Epilogue& epilogue) {
  const KernelSet& kernels = kernels_for(kFloat);
  const int64_t columns = weight.layout().shape[0];
  const int64_t depth = x.columns;
  const std::shared_ptr<const Strip> format = find_or_make<Strip>(depth);
  const auto strips = weight.in({format, format});
  std::unique_ptr<Temporary> x_copy;
  const Matrix a = x.dtype == kFloat && x.has_plain_rows() ? x : dense_matrix(x, kFloat, x_copy);
  const int64_t chunk = even_piece(depth, kOuterChunk, 32);
  const int64_t useful = useful_threads(x.rows, columns, depth);
  const Team team(useful);
  for_each_block(team, x.rows, columns, {kernels.outer_rows}, useful / 4,
                 [&](const Matrix& sums, int64_t row, int64_t column) {
                   thread_local ThreadBuffer buffer;
                   char* widened = buffer.take(chunk * kernels.strip * size_of(kFloat));
                   const auto place = [&](int64_t first, int64_t k) {
                     return strips->block((column + first) / kernels.strip) +
                            k * kernels.strip * size_of(kHalf);
                   };
                   for_each_strip(sums.columns, kernels.strip, depth, chunk, place,
                                  [&](int64_t first, Range part, const char* next) {
                                    kernels.widening(
                                        {a.at(row, part.first), a.row_stride, size_of(kFloat),
                                         place(first, part.first), 0, sums.at(0, first),
                                         sums.row_stride, sums.rows, kernels.strip, part.count,
                                         part.first == 0 ? Start::kZero : Start::kAdd, next},
                                        widened);
                                  });
                   epilogue(sums, row, column);
                 });
}

}  // namespace dnnact::linear
