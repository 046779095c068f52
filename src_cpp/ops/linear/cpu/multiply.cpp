#include "ops/linear/cpu/multiply.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "ops/elementwise/cpu/flat.h"
#include "ops/linear/cpu/blocking.h"
#include "runtime/float_mode.h"
#include "runtime/team.h"
#include "runtime/thread_buffer.h"

namespace dnnact::linear {
namespace {

using Form = Blocking::Form;

// Chunks are added up in runs, and then the runs. One long run would round as often as a chunk.
constexpr int64_t kChunksPerRun = 32;

Range piece(int64_t first, int64_t most, int64_t end) {
  return {first, std::min(most, end - first)};
}

// One thread's buffers, and its work on a product.
class Worker {
 public:
  Worker(const Matrix& a, const Matrix& b, const Blocking& blocking, const Epilogue& epilogue)
      : a_(a),
        b_(b),
        blocking_(blocking),
        epilogue_(epilogue),
        kernels_(kernels_for(epilogue.compute)),
        format_(static_cast<int>(blocking.format)),
        item_(size_of(epilogue.compute)) {
    const int64_t c_bytes = blocking.block_rows * blocking.c_stride;
    const int64_t chunks =
        blocking.keeps_a && a.columns > blocking.chunk ? divide_up(a.columns, blocking.chunk) : 1;
    const int64_t partial_bytes = blocking.form == Form::kOuter ? c_bytes : 0;
    const int64_t run_bytes = a.columns > kChunksPerRun * blocking.chunk ? c_bytes : 0;
    thread_local ThreadBuffer scratch;
    c_ = scratch.take(c_bytes + run_bytes + partial_bytes + chunks * blocking.a_chunk_bytes +
                      blocking.a_staging_bytes + blocking.b_copy_bytes + blocking.b_packed_bytes);
    later_run_ = c_ + c_bytes;
    partial_ = later_run_ + run_bytes;
    a_copy_ = partial_ + partial_bytes;
    a_staging_ = a_copy_ + chunks * blocking.a_chunk_bytes;
    b_copy_ = a_staging_ + blocking.a_staging_bytes;
    b_packed_ = b_copy_ + blocking.b_copy_bytes;
  }

  // A row of blocks at a time, so that a thread's next task usually has the same rows.
  void run(int64_t first_task, int64_t last_task, int64_t blocks_across) {
    const FloatMode mode(false);
    for (int64_t task = first_task; task < last_task; ++task) {
      run_block(
          piece(task / blocks_across * blocking_.block_rows, blocking_.block_rows, a_.rows),
          piece(task % blocks_across * blocking_.block_columns, blocking_.block_columns, b_.rows));
    }
  }

 private:
  void run_block(Range rows, Range columns) {
    const int64_t depth = a_.columns;
    if (depth == 0) std::memset(c_, 0, rows.count * blocking_.c_stride);
    const int64_t end = columns.first + columns.count;
    for (int64_t first = columns.first; first < end; first += blocking_.panel_columns) {
      const Range panel = piece(first, blocking_.panel_columns, end);
      const int64_t offset = (first - columns.first) * item_;
      for (int64_t k = 0, index = 0; k < depth; k += blocking_.chunk, ++index) {
        const Range chunk = piece(k, blocking_.chunk, depth);
        Block block{};
        const bool in_first_run = index < kChunksPerRun;
        block.c = (in_first_run ? c_ : later_run_) + offset;
        block.c_stride = blocking_.c_stride;
        block.rows = rows.count;
        block.columns = panel.count;
        block.depth = chunk.count;
        block.start = index % kChunksPerRun == 0 ? Start::kZero : Start::kAdd;
        place_a(block, rows, chunk, index);
        place_b(block, panel, chunk);
        blocking_.form == Form::kDot     ? kernels_.dot[format_](block)
        : blocking_.form == Form::kOuter ? run_unpacked(block)
                                         : run_packed(block);
        const bool ends_run = (index + 1) % kChunksPerRun == 0 || k + chunk.count == depth;
        if (ends_run && !in_first_run) add(block.c, c_ + offset, rows.count, panel.count);
      }
      if (blocking_.keeps_a) kept_row_ = rows.first;
    }
    epilogue_({c_, epilogue_.compute, false, rows.count, columns.count, blocking_.c_stride, item_},
              rows.first, columns.first);
  }

  void place_a(Block& block, Range rows, Range chunk, int64_t index) const {
    const Matrix part = a_.part(rows, chunk);
    block.a = part.data;
    block.a_row_stride = part.row_stride;
    block.a_depth_stride = item_;
    if (blocking_.a_access == Blocking::Rows::kInPlace) return;

    char* to = a_copy_ + (blocking_.keeps_a ? index * blocking_.a_chunk_bytes : 0);
    block.a = to;
    block.a_row_stride = blocking_.a_stride;
    const bool by_depth = blocking_.a_access == Blocking::Rows::kPackedByDepth;
    if (by_depth) std::swap(block.a_row_stride, block.a_depth_stride);
    if (kept_row_ == rows.first) return;
    const bool pairs = blocking_.format == Format::kPairs;
    if (by_depth) {
      return kernels_.pack[pairs ? format_ : 0](part.data, part.column_stride, chunk.count,
                                                rows.count, to, blocking_.a_stride,
                                                kernels_.strip * item_);
    }
    const bool interleaves = blocking_.a_access == Blocking::Rows::kInterleaved;
    const bool copies = !interleaves || !blocking_.interleaves_a_itself;
    const Matrix made{interleaves ? a_staging_ : to,
                      blocking_.a_dtype,
                      false,
                      rows.count,
                      chunk.count,
                      blocking_.a_stride,
                      size_of(blocking_.a_dtype)};
    if (copies) copy(part, made);
    if (interleaves) {
      const Matrix& from = copies ? made : part;
      return kernels_.interleave[static_cast<int>(blocking_.a_format)](from.data, from.row_stride,
                                                                       rows.count, chunk.count, to);
    }
    for (int64_t row = 0; pairs && chunk.count % 2 != 0 && row < rows.count; ++row)
      std::memset(made.at(row, chunk.count), 0, made.column_stride);
  }

  void place_b(Block& block, Range columns, Range chunk) const {
    const bool is_dot = blocking_.form == Form::kDot;
    Matrix part = is_dot ? b_.part(columns, chunk) : b_.part(columns, chunk).transposed();
    const bool is_last = chunk.first + chunk.count == b_.columns;
    block.next_b = is_last ? b_.at(columns.first + columns.count, 0)
                           : b_.at(columns.first, chunk.first + chunk.count);
    if (!blocking_.b_in_place) {
      const Matrix made = Matrix::dense(b_copy_, blocking_.b_dtype, part.rows, part.columns);
      copy(std::exchange(part, made), made);
      block.next_b = b_copy_;
    }
    block.b = part.data;
    block.b_stride = part.row_stride;
  }

  void run_packed(Block block) const {
    const int64_t strip_row = kernels_.strip * item_;
    const int64_t steps =
        blocking_.format == Format::kPairs ? divide_up(block.depth, 2) : block.depth;
    // The odd line keeps the strips from sharing cache sets while they are written.
    const int64_t strip_stride = steps * strip_row + std::min<int64_t>(strip_row, 64);
    kernels_.pack[format_](block.b, block.b_stride, block.depth, block.columns, b_packed_,
                           strip_row, strip_stride);
    block.b = b_packed_;
    block.b_stride = strip_stride;
    kernels_.outer_packed[format_](block);
  }

  // The whole strips are read in place, a few rows at a time. What is left over is packed.
  void run_unpacked(const Block& whole) const {
    const int64_t b_item = size_of(blocking_.b_dtype);
    const int64_t per_step = blocking_.format == Format::kPairs ? 2 : 1;
    const int64_t columns =
        whole.depth % per_step == 0 ? whole.columns / kernels_.strip * kernels_.strip : 0;
    for (int64_t first = columns; first < whole.columns; first += kernels_.strip) {
      Block rest = whole;
      rest.b += first * b_item;
      rest.c += first * item_;
      rest.columns = std::min(kernels_.strip, whole.columns - first);
      run_packed(rest);
    }
    Block block = whole;
    block.columns = columns;
    if (whole.start == Start::kAdd) block.c = partial_;
    for (int64_t k = 0; k < whole.depth; k += kStreams) {
      block.a = whole.a + k / per_step * whole.a_depth_stride;
      block.b = whole.b + k * whole.b_stride;
      block.next_b = block.b + kStreams * whole.b_stride;
      block.depth = std::min(kStreams, whole.depth - k);
      block.start = k == 0 ? Start::kZero : Start::kResume;
      kernels_.outer[format_](block);
    }
    if (whole.start == Start::kAdd) add(partial_, whole.c, whole.rows, columns);
  }

  void add(char* from, char* to, int64_t rows, int64_t columns) const {
    using namespace elementwise;
    for (int64_t at = 0; at < rows * blocking_.c_stride; at += blocking_.c_stride) {
      convert(dense_port(from + at, epilogue_.compute),
              dense_port(to + at, epilogue_.compute, Store::kAdd), columns);
    }
  }

  const Matrix& a_;
  const Matrix& b_;
  const Blocking& blocking_;
  const Epilogue& epilogue_;
  const KernelSet& kernels_;
  const int format_;
  const int64_t item_;  // the bytes of the compute type
  char* c_;
  char* later_run_;
  char* partial_;
  char* a_copy_;
  char* a_staging_;
  char* b_copy_;
  char* b_packed_;
  int64_t kept_row_ = -1;  // the first of the block of A that `a_copy_` holds
};

// One row is bound by reading B. Threads that split its columns would each read a part of
// every page, which defeats the processor's prefetching. So they take whole chunks, whose sums are
// then added in the usual order.
void multiply_by_chunks(const Matrix& a, const Matrix& b, int64_t chunk, const Epilogue& epilogue,
                        const Team& team) {
  const int64_t chunks = divide_up(a.columns, chunk);
  const int64_t pieces = std::min(team.size() / std::gcd<int64_t>(chunks, team.size()),
                                  divide_up(2 * team.size(), chunks));
  const int64_t width = round_up<int64_t>(divide_up(b.rows, pieces), 64);
  const int64_t across = divide_up(b.rows, width);
  const Temporary parts(epilogue.compute, {chunks, b.rows});
  const auto sums_of = [&](int64_t index, Range columns) {
    return parts.matrix().part({index, 1}, columns);
  };
  team.for_each(chunks * across, [&](int64_t task) {
    const Range depth = piece(task / across * chunk, chunk, a.columns);
    const Range columns = piece(task % across * width, width, b.rows);
    const Matrix left = a.part({0, a.rows}, depth);
    const Matrix right = b.part(columns, depth);
    const Blocking blocking = choose_blocking(left, right, true, epilogue.compute, 1);
    const Epilogue to_parts{epilogue.compute, sums_of(task / across, columns)};
    const int64_t blocks = divide_up(columns.count, blocking.block_columns);
    Worker(left, right, blocking, to_parts).run(0, blocks, blocks);
  });
  const FloatMode mode(false);
  const Matrix sums = sums_of(0, {0, b.rows});
  for (int64_t index = 1; index < chunks; ++index) {
    using namespace elementwise;
    convert(dense_port(sums_of(index, {0, b.rows}).data, sums.dtype),
            dense_port(sums.data, sums.dtype, Store::kAdd), b.rows);
  }
  epilogue(sums, 0, 0);
}

}  // namespace

void multiply(const Matrix& a, const Matrix& b, bool by_columns, const Epilogue& epilogue) {
  if (a.rows == 0 || b.rows == 0) return;
  const Team team(useful_threads(a.rows, b.rows, a.columns));
  const Blocking blocking = choose_blocking(a, b, by_columns, epilogue.compute, team.size());
  const int64_t chunks = a.columns > 0 ? divide_up(a.columns, blocking.chunk) : 0;
  if (by_columns && a.rows == 1 && team.size() > 1 && chunks > 1 && chunks <= kChunksPerRun)
    return multiply_by_chunks(a, b, blocking.chunk, epilogue, team);
  const int64_t across = divide_up(b.rows, blocking.block_columns);
  const int64_t tasks = divide_up(a.rows, blocking.block_rows) * across;
  // Made before the helpers start, so that failing leaves the output untouched.
  Worker callers(a, b, blocking, epilogue);
  if (team.size() == 1) return callers.run(0, tasks, across);
  team.share(tasks, [&](Team::Member& member) {
    Worker worker(a, b, blocking, epilogue);
    while (const std::optional<Team::Tasks> taken = member.take())
      worker.run(taken->first, taken->last, across);
  });
}

void multiply_alone(const Matrix& a, const Matrix& b, const Epilogue& epilogue) {
  const Blocking blocking = choose_blocking(a, b, false, epilogue.compute, 1);
  const int64_t across = divide_up(b.rows, blocking.block_columns);
  Worker(a, b, blocking, epilogue).run(0, divide_up(a.rows, blocking.block_rows) * across, across);
}

}  // namespace dnnact::linear
