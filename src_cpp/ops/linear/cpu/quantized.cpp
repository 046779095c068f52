// A product with an int8 weight, on dnnact's own kernels.
#include <cstring>

#include "ops/linear/cpu/strip_loops.h"
#include "ops/linear/int8_plan.h"
#include "ops/product/packed_weight.h"
#include "runtime/cache_sizes.h"

namespace dnnact::linear {
namespace {

using namespace quantized;

class SimdInt8Plan final : public Int8Plan {
 public:
  using Int8Plan::Int8Plan;

  std::string implementation() const override {
    return std::string("simd:") + multiplier().name + ":int8";
  }

 private:
  void forward(const Matrix& x, const View& given, const Epilogue& epilogue) const override {
    if (rows_ == 0 || columns_ == 0) return;
    const QuantizedWeight& weight = given.packed->quantized();
    const Team team(useful_threads());
    const QuantizedRows quantized(x, QuantizedRows::Reader::kOwnKernels, team);
    const Int8Ending ending(weight, epilogue);
    for_each_block(team, rows_, columns_, block_rows(team), useful_threads() / 2,
                   [&](const Matrix& sums, int64_t row, int64_t column) {
                     multiply(quantized.from(row), weight, ending, sums, row, column);
                     ending.finish(sums, row, column);
                   });
  }

  BlockRows block_rows(const Team& team) const {
    constexpr int64_t kFewestOwnRows = 16;
    const std::optional<int64_t> own =
        own_rows(rows_, columns_ * depth_, team.size(), kFewestOwnRows);
    return {multiplier().tile_rows, own.value_or(BlockRows::kUsual)};
  }

  static void multiply(const Rows& x, const QuantizedWeight& weight, const Int8Ending& ending,
                       const Matrix& sums, int64_t row, int64_t column) {
    const int64_t depth = weight.padded();
    if (depth == 0) {
      std::memset(sums.data, 0, sums.rows * sums.row_stride);
      return kernels().scale(sums.data, sums.row_stride, x.facts, sums.rows,
                             ending.scaling(sums, row, column));
    }
    // A chunk of x passes by each panel, so it must stay in the second-level cache. The sums are
    // exact, so its size changes no result.
    const int64_t cached = std::clamp<int64_t>(second_level_bytes() / 3 / sums.rows, 1024, 4096);
    const int64_t strip = kernels().strip;
    const int64_t panel = multiplier().panel;
    const auto kernel = multiplier().multiply;
    const auto place = [&](int64_t first, int64_t k) { return weight.strip(column + first, k); };
    for_each_strip(
        sums.columns, panel, depth, even_piece(depth, cached, kRotated), place,
        [&](int64_t first, Range chunk, const char* next) {
          const Matrix part =
              sums.part({0, sums.rows}, {first, std::min(panel, sums.columns - first)});
          const Scaling scaling = ending.scaling(part, row, column + first);
          kernel({x, sums.rows, place(first, chunk.first), divide_up(part.columns, strip),
                  strip * depth, chunk.first, chunk.count, part.data, sums.row_stride,
                  chunk.first + chunk.count == depth ? &scaling : nullptr, next});
        });
  }
};

}  // namespace

std::unique_ptr<Plan> simd_int8_plan(const Key& key, Problem&& problem) {
  return std::make_unique<SimdInt8Plan>(key, std::move(problem));
}

}  // namespace dnnact::linear
