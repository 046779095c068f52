#include "ops/linear/cpu/blocking.h"

#include <algorithm>

#include "base/rounding.h"
#include "ops/elementwise/cpu/flat.h"
#include "runtime/cache_sizes.h"
#include "runtime/team.h"

namespace dnnact::linear {
namespace {

using Form = Blocking::Form;

// No lane takes more terms than an outer chunk has. A dot tile's rows then also fit the first-level
// cache.
constexpr int64_t kDotChunkBytes = 3072;

constexpr int64_t kKeptBytes = int64_t{2} << 20;
constexpr int64_t kMostRows = 384;
constexpr int64_t kMostRowsUnpacked = 18;
constexpr int64_t kFewestOwnRows = 32;

// In whole blocks of the elementwise kernels. Rows of B that are read in place must be long.
constexpr int64_t kColumnUnit = 64;
constexpr int64_t kFewestColumns = 16;
constexpr int64_t kMostColumns = 256;
constexpr int64_t kMostColumnsUnpacked = 4096;
constexpr int64_t kTasksPerThread = 12;

// An odd number of cache lines, so that rows do not share cache sets.
int64_t padded(int64_t bytes) { return round_up<int64_t>(bytes, 64) | 64; }

Format format_of(DType dtype, bool pairs) {
  if (dtype == DType::kBFloat16) return pairs ? Format::kPairs : Format::kBFloat16;
  return dtype == DType::kFloat16 ? Format::kFloat16 : Format::kPlain;
}

void choose_format(Blocking& blocking, const Matrix& a, const Matrix& b, DType compute) {
  const bool pairs = a.dtype == DType::kBFloat16 && b.dtype == DType::kBFloat16 &&
                     compute == DType::kFloat32 && multiplies_pairs();
  blocking.a_dtype = pairs ? DType::kBFloat16 : compute;
  blocking.b_dtype = elementwise::kernels_take(compute, b.dtype) ? b.dtype : compute;
  blocking.format = format_of(blocking.b_dtype, pairs);
  blocking.interleaves_a_itself = a.has_plain_rows() && elementwise::kernels_take(compute, a.dtype);
  blocking.a_format = format_of(blocking.interleaves_a_itself ? a.dtype : blocking.a_dtype, pairs);
  blocking.b_in_place = blocking.b_dtype == b.dtype &&
                        (blocking.form == Form::kDot ? b : b.transposed()).has_plain_rows();
}

Blocking::Rows choose_a_access(const Blocking& blocking, const Matrix& a) {
  using Rows = Blocking::Rows;
  const bool ready = a.dtype == blocking.a_dtype && a.has_plain_rows();
  if (blocking.form == Form::kDot) return Rows::kInterleaved;
  if (ready && (blocking.format != Format::kPairs || a.columns % 2 == 0)) return Rows::kInPlace;
  const bool by_depth = !a.has_plain_rows() && a.transposed().has_plain_rows();
  return by_depth && a.dtype == blocking.a_dtype ? Rows::kPackedByDepth : Rows::kCopied;
}

// With many threads, whole units of columns are too few. Fewer rows cost least, as long as a few
// tiles share each read of B, and then fewer columns.
void refine(Blocking& blocking, int64_t rows, int64_t columns, int64_t tile_rows, int64_t wanted) {
  const auto across = [&] { return divide_up(columns, blocking.block_columns); };
  const auto cut_rows = [&](int64_t fewest) {
    const int64_t most = std::max(divide_up(rows, divide_up(wanted, across())), fewest);
    blocking.block_rows = std::min(blocking.block_rows, even_piece(rows, most, tile_rows));
  };
  const auto has_enough = [&] { return across() * divide_up(rows, blocking.block_rows) >= wanted; };
  cut_rows(4 * tile_rows);
  while (blocking.form == Form::kDot && blocking.block_columns >= 2 * kFewestColumns &&
         !has_enough())
    blocking.block_columns = round_up(blocking.block_columns / 2, kFewestColumns);
  if (!has_enough()) cut_rows(tile_rows);
}

}  // namespace

Blocking choose_blocking(const Matrix& a, const Matrix& b, bool by_columns, DType compute,
                         int threads) {
  const KernelSet& kernels = kernels_for(compute);
  const int64_t depth = a.columns;
  Blocking blocking{};
  blocking.form = !by_columns                   ? Form::kDot
                  : a.rows <= kMostRowsUnpacked ? Form::kOuter
                                                : Form::kOuterPacked;
  choose_format(blocking, a, b, compute);
  blocking.a_access = choose_a_access(blocking, a);

  const int64_t item = size_of(blocking.a_dtype);
  const int64_t per_lane = size_of(compute) / item;
  const bool is_dot = blocking.form == Form::kDot;
  blocking.chunk = even_piece(depth, is_dot ? kDotChunkBytes / item : kOuterChunk, 32);
  const int64_t steps = divide_up(blocking.chunk, per_lane);
  const int64_t row_bytes = padded(steps * size_of(compute));
  // A chunk of A passes by each few columns, so it must stay in the second-level cache.
  const int64_t cached_bytes = second_level_bytes() / 1024 * 420;
  blocking.block_rows =
      is_dot ? even_piece(a.rows, std::min(cached_bytes / row_bytes, kMostRows), kernels.dot_rows)
             : even_piece(a.rows, kMostRows, kernels.outer_rows);

  const std::optional<int64_t> own = own_rows(a.rows, b.rows * depth, threads, kFewestOwnRows);
  if (is_dot && own)
    blocking.block_rows = std::min(blocking.block_rows, even_piece(a.rows, *own, kernels.dot_rows));

  const bool unpacked = blocking.form == Form::kOuter && blocking.b_in_place;
  int64_t columns = unpacked ? kMostColumnsUnpacked : kMostColumns;
  if (threads > 1) {
    const int64_t tasks = threads * (is_dot ? kTasksPerThread : unpacked ? 1 : kTasksPerThread / 2);
    columns = std::min(columns,
                       divide_up(b.rows, divide_up(tasks, divide_up(a.rows, blocking.block_rows))));
  }
  blocking.block_columns = even_piece(b.rows, round_up(columns, kColumnUnit), kColumnUnit);
  refine(blocking, a.rows, b.rows, is_dot ? kernels.dot_rows : kernels.outer_rows,
         unpacked ? std::clamp<int64_t>(most_tasks(a.rows, b.rows, depth), 1, threads)
                  : tasks_wanted(most_tasks(a.rows, b.rows, depth), threads));
  // While all of A stays in the cache, B is best read in the order in which it lies.
  const bool reads_whole_rows = is_dot && blocking.b_in_place && depth > blocking.chunk &&
                                blocking.block_rows * depth * item <= cached_bytes;
  blocking.panel_columns = reads_whole_rows ? 4 : blocking.block_columns;

  if (blocking.a_access == Blocking::Rows::kPackedByDepth) {
    blocking.a_stride = padded(round_up(blocking.block_rows, kernels.strip) * size_of(compute));
    blocking.a_chunk_bytes = steps * blocking.a_stride;
  } else if (blocking.a_access != Blocking::Rows::kInPlace) {
    blocking.a_stride = row_bytes;
    blocking.a_chunk_bytes = blocking.block_rows * row_bytes;
  }
  if (is_dot && !blocking.interleaves_a_itself) blocking.a_staging_bytes = blocking.a_chunk_bytes;
  blocking.keeps_a = depth <= blocking.chunk ||
                     divide_up(depth, blocking.chunk) * blocking.a_chunk_bytes <= kKeptBytes;
  const int64_t width = round_up(blocking.block_columns, kColumnUnit);
  blocking.c_stride = padded(width * size_of(compute));
  if (!blocking.b_in_place)
    blocking.b_copy_bytes =
        round_up<int64_t>(width * blocking.chunk * size_of(blocking.b_dtype), 64);
  if (!is_dot) {
    const int64_t packed_columns = unpacked ? kColumnUnit : width;
    blocking.b_packed_bytes = (steps + 1) * packed_columns * size_of(compute);
  }
  return blocking;
}

std::optional<int64_t> own_rows(int64_t rows, int64_t weight_items, int threads, int64_t fewest) {
  constexpr int64_t kSmallWeight = 1 << 20;
  constexpr int64_t kMostOwnRows = 96;
  if (weight_items > kSmallWeight || rows < fewest * threads) return std::nullopt;
  return std::min(divide_up(rows, threads), kMostOwnRows);
}

int64_t useful_threads(int64_t rows, int64_t columns, int64_t depth) {
  // About 5 microseconds' worth. Reading the weight costs as much as a few more rows.
  constexpr double kTermsPerThread = 300'000;
  const double terms = (static_cast<double>(rows) + 4) * static_cast<double>(columns) *
                       static_cast<double>(depth + 8);
  return static_cast<int64_t>(std::min(terms / kTermsPerThread, 1e6));
}

}  // namespace dnnact::linear
