// A product with an int8 weight, on dnnact's own kernels.
#include <cstring>

#include "ops/linear/cpu/blocking.h"
#include "ops/linear/int8_plan.h"
#include "ops/product/packed_weight.h"
#include "runtime/cache_sizes.h"

namespace dnnact::linear {
namespace {

using namespace quantized;

// A task is a block of rows by a block of columns, and takes the depth a chunk at a time. The sums
// are exact, so none of these sizes changes a result.
struct Blocks {
  int64_t rows;
  int64_t columns;
  int64_t chunk;
};

Blocks choose_blocks(int64_t rows, int64_t columns, int64_t depth, int64_t tasks_wanted) {
  constexpr int64_t kMostRows = 192;
  constexpr int64_t kColumnUnit = 64;
  constexpr int64_t kMostColumns = 256;
  const int64_t tile = multiplier().tile_rows;
  Blocks blocks{even_piece(rows, kMostRows, tile), 0, 0};
  const int64_t across = divide_up(tasks_wanted, divide_up(rows, blocks.rows));
  blocks.columns =
      std::clamp(columns / across / kColumnUnit * kColumnUnit, kColumnUnit, kMostColumns);
  // A chunk of x passes by each strip, so it must stay in the second-level cache.
  const int64_t cached = second_level_bytes() / 3 / blocks.rows;
  blocks.chunk = even_piece(depth, std::clamp<int64_t>(cached, 1024, 4096), kRotated);
  return blocks;
}

class SimdInt8Plan final : public Int8Plan {
 public:
  using Int8Plan::Int8Plan;

  std::string implementation() const override {
    return std::string("simd:") + multiplier().name + ":int8";
  }

 private:
  Blocks blocks_for(int threads, int64_t depth) const {
    constexpr int64_t kTasksPerThread = 8;
    Blocks blocks =
        choose_blocks(rows_, columns_, depth, threads > 1 ? threads * kTasksPerThread : 1);
    // With many threads the columns are too few.
    const int64_t down =
        divide_up(tasks_wanted(useful_threads() / 2, threads), divide_up(columns_, blocks.columns));
    const int64_t tile = multiplier().tile_rows;
    blocks.rows = std::min(blocks.rows, even_piece(rows_, std::max(rows_ / down, tile), tile));
    return blocks;
  }

  void forward(const Matrix& x, const View& given, const Epilogue& epilogue) const override {
    if (rows_ == 0 || columns_ == 0) return;
    const QuantizedWeight& weight = given.packed->quantized();
    const Team team(useful_threads());
    const QuantizedRows quantized(x, QuantizedRows::Reader::kOwnKernels, team);
    const Int8Ending ending(weight, epilogue);
    const Blocks blocks = blocks_for(team.size(), weight.padded());
    const int64_t across = divide_up(columns_, blocks.columns);
    // An odd number of cache lines, so that rows do not share cache sets.
    const int64_t stride = blocks.columns * size_of(DType::kFloat32) | 64;
    team.share(divide_up(rows_, blocks.rows) * across, [&](Team::Member& member) {
      thread_local ThreadBuffer buffer;
      Matrix sums = Matrix::dense(buffer.take(blocks.rows * stride), DType::kFloat32, 0, 0);
      sums.row_stride = stride;
      member.for_each([&](int64_t task) {
        const int64_t row = task / across * blocks.rows;
        const int64_t column = task % across * blocks.columns;
        sums.rows = std::min(blocks.rows, rows_ - row);
        sums.columns = std::min(blocks.columns, columns_ - column);
        multiply(quantized.from(row), weight, ending, blocks.chunk, sums, row, column);
        ending.finish(sums, row, column);
      });
    });
  }

  static void multiply(const Rows& x, const QuantizedWeight& weight, const Int8Ending& ending,
                       int64_t chunk, const Matrix& sums, int64_t row, int64_t column) {
    const int64_t depth = weight.padded();
    const int64_t strip = kernels().strip;
    const auto kernel = multiplier().multiply;
    if (depth == 0) {
      std::memset(sums.data, 0, sums.rows * sums.row_stride);
      kernels().scale(sums.data, sums.row_stride, x.facts, sums.rows,
                      ending.scaling(sums, row, column));
    }
    for (int64_t k = 0; k < depth; k += chunk) {
      const bool is_last = k + chunk >= depth;
      for (int64_t first = 0; first < sums.columns; first += strip) {
        const Matrix part =
            sums.part({0, sums.rows}, {first, std::min(strip, sums.columns - first)});
        const Scaling scaling = ending.scaling(part, row, column + first);
        const char* next = first + strip < sums.columns ? weight.strip(column + first + strip, k)
                           : is_last                    ? weight.strip(column + first + strip, 0)
                                                        : weight.strip(column, k + chunk);
        kernel({x, sums.rows, weight.strip(column + first, k), k, std::min(chunk, depth - k),
                part.data, sums.row_stride, is_last ? &scaling : nullptr, next});
      }
    }
  }
};

}  // namespace

std::unique_ptr<Plan> simd_int8_plan(const Key& key, Problem&& problem) {
  return std::make_unique<SimdInt8Plan>(key, std::move(problem));
}

}  // namespace dnnact::linear
