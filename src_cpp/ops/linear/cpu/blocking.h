// Every decision about how a product runs on dnnact's own kernels, as a value. The order of a sum
// follows from the form, the format and the depth alone.
#pragma once

#include <optional>

#include "ops/linear/simd/kernel_set.h"
#include "ops/matrix.h"

namespace dnnact::linear {

// No accumulator takes more terms.
constexpr int64_t kOuterChunk = 256;

// The size of equal pieces of at most about `most`, in whole units.
constexpr int64_t even_piece(int64_t size, int64_t most, int64_t unit) {
  return size <= most ? size : round_up(divide_up(size, divide_up(size, most)), unit);
}

struct Blocking {
  enum class Form : uint8_t {
    kDot,          // B's depth is its fast axis
    kOuter,        // B's columns are, and there are too few rows to pay for packing it
    kOuterPacked,  // the same sums, on a packed block of B
  };
  // How kernels get at A.
  enum class Rows : uint8_t { kInPlace, kCopied, kPackedByDepth, kInterleaved };

  Form form;
  Format format;
  Rows a_access;
  // What is interleaved is A itself in this format, or else a copy as `a_dtype`.
  bool interleaves_a_itself;
  Format a_format;
  bool b_in_place;  // or else a block at a time is copied, as `b_dtype`
  DType a_dtype;
  DType b_dtype;

  // A task is a block of rows by a block of columns. Its sums are taken a chunk of the depth at a
  // time, and the chunks are added in order.
  int64_t block_rows;
  int64_t block_columns;
  int64_t chunk;
  // Within a task, this many columns go through all the chunks before the next.
  int64_t panel_columns;
  // Whether a thread keeps all the chunks of its block of A, for its next task.
  bool keeps_a;

  int64_t a_stride;  // of a copy: between its rows or, packed by depth, between its steps
  int64_t a_chunk_bytes;
  int64_t a_staging_bytes;
  int64_t c_stride;
  int64_t b_copy_bytes;
  int64_t b_packed_bytes;
};

// For a (rows x depth) times the transpose of b (columns x depth). `by_columns` says that b's first
// axis is its faster one.
Blocking choose_blocking(const Matrix& a, const Matrix& b, bool by_columns, DType compute,
                         int threads);

// If the weight is small, each thread gets rows of its own and reads all of it. Those rows then
// stay in its cache from one operation to the next. Gives the most rows of a block in that case,
// which needs `fewest` rows for each thread.
std::optional<int64_t> own_rows(int64_t rows, int64_t weight_items, int threads, int64_t fewest);

// How many threads such a product could keep busy for long enough to be worth waking.
int64_t useful_threads(int64_t rows, int64_t columns, int64_t depth);
// How many tasks of about 20 microseconds it makes.
inline int64_t most_tasks(int64_t rows, int64_t columns, int64_t depth) {
  return useful_threads(rows, columns, depth) / 4;
}

}  // namespace dnnact::linear
