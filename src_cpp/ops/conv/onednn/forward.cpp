#include <optional>
#include <utility>

#include "ops/conv/onednn/passes.h"
#include "ops/elementwise/copy.h"
#include "ops/product/epilogue.h"
#include "runtime/team.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;

// A row for each position, if kernels can go through the array that way.
std::optional<Matrix> plain_rows(const View& view) {
  const std::optional<Matrix> matrix = as_matrix(view);
  return matrix && matrix->has_plain_rows() ? matrix : std::nullopt;
}

// What is inside the result is the start of a tile, so it has one stride between positions.
Matrix rows_of(const View& view) { return as_matrix(view).value_or(Matrix{}); }

// Adds the residual and applies the activation while the sums are in the cache.
void finish(const Tiling& tiling, int64_t tile, int64_t block, const Window& out, char* sums,
            const Ending& ending) {
  const View warm = out.inside_of(sums, kFloat);
  const std::optional<Matrix> direct = plain_rows(out.inside());
  Epilogue epilogue{kFloat, direct.value_or(rows_of(warm))};
  pool::Scratch scratch;
  if (ending.residual) {
    const Window residual = tiling.output(*ending.residual, tile, block);
    const std::optional<Matrix> own = plain_rows(residual.inside());
    epilogue.addend =
        own ? *own : rows_of(residual.inside_of(residual.read(kFloat, scratch), kFloat));
  }
  if (ending.kept) {
    const View kept = tiling.output(*ending.kept, tile, block).inside();
    epilogue.kept = plain_rows(kept).value_or(Matrix{});
    if (epilogue.kept.data == nullptr) {
      // A part's slice of it may have gaps, so the sums get their addend first, and are copied.
      Epilogue{kFloat, rows_of(warm), std::exchange(epilogue.addend, {})}(rows_of(warm), 0, 0);
      elementwise::copy_alone(warm, kept);
    }
  }
  epilogue.activation = ending.activation;
  epilogue.reals = ending.reals;
  epilogue(rows_of(warm), 0, 0);
  if (!direct) elementwise::copy_alone(warm, out.inside());
}

}  // namespace

void forward(const Tiling& tiling, const Convolution& convolution, const View& x,
             const View& weight, const Ending& ending) {
  const int64_t tiles = tiling.tiles();
  const int64_t blocks = tiling.blocks();
  const int64_t width = tiling.piece().filters;
  const auto reordered = in_format(weight, convolution.forward_format());
  pool::Scratch bias_copy;
  const View no_bias{{kFloat, {0}, {0}}};
  const char* bias = Window(ending.bias != nullptr ? *ending.bias : no_bias, {0}, {blocks * width})
                         .read(kFloat, bias_copy);
  const int64_t sums_bytes = element_count(tiling.piece().output_shape()) * size_of(kFloat);
  // The larger operand is read once.
  const bool by_block = element_count(weight.shape) > element_count(x.shape);
  std::unique_ptr<Temporary> x_copy;
  const View& images =
      by_block && blocks > 1 && tiles > 1 ? dense_array(x, convolution.dtype(), x_copy) : x;

  Team(tiling.useful_threads()).share(tiles * blocks, [&](Team::Member& member) {
    pool::Scratch input_copy;
    pool::Scratch own_sums;
    const char* input = nullptr;
    int64_t held = -1;
    member.for_each([&](int64_t task) {
      const int64_t tile = by_block ? task % tiles : task / blocks;
      const int64_t block = by_block ? task / tiles : task % blocks;
      if (tile != held) input = tiling.input(images, tile).read(convolution.dtype(), input_copy);
      held = tile;
      const Window out = tiling.output(ending.out, tile, block);
      char* sums = out.in_place(kFloat);
      if (sums == nullptr) sums = own_sums.take(sums_bytes);
      convolution.forward(input, reordered->block(block), bias + block * width * size_of(kFloat),
                          sums);
      finish(tiling, tile, block, out, sums, ending);
    });
  });
}

}  // namespace dnnact::conv
