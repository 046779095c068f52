// The loops of a product whose weight lies in strips of a few columns: int8, and bfloat16.
#pragma once

#include "ops/linear/cpu/blocking.h"
#include "runtime/team.h"

namespace dnnact::linear {

// A kernel takes `tile` rows at once, and a block has at most `most`.
struct BlockRows {
  static constexpr int64_t kUsual = 192;

  int64_t tile;
  int64_t most = kUsual;
};

// Calls work(sums, row, column) for each block of the result, on the team. `sums` is room for its
// float32 values, in whole strips. The work is worth `most_tasks`.
template <class Work>
void for_each_block(const Team& team, int64_t rows, int64_t columns, BlockRows block,
                    int64_t most_tasks, const Work& work) {
  constexpr int64_t kColumnUnit = 64;
  constexpr int64_t kMostColumns = 256;
  constexpr int64_t kTasksPerThread = 8;
  const int64_t tasks = team.size() > 1 ? team.size() * kTasksPerThread : 1;
  const int64_t share = columns / divide_up(tasks, divide_up(rows, block.most));
  const int64_t width = std::clamp(share / kColumnUnit * kColumnUnit, kColumnUnit, kMostColumns);
  const int64_t across = divide_up(columns, width);
  // With many threads the columns are too few.
  const int64_t down = divide_up(tasks_wanted(most_tasks, team.size()), across);
  const int64_t height =
      even_piece(rows, std::clamp(rows / down, block.tile, block.most), block.tile);
  // An odd number of cache lines, so that rows do not share cache sets.
  const int64_t stride = width * size_of(DType::kFloat32) | 64;
  team.share(divide_up(rows, height) * across, [&](Team::Member& member) {
    thread_local ThreadBuffer buffer;
    Matrix sums = Matrix::dense(buffer.take(height * stride), DType::kFloat32, 0, 0);
    sums.row_stride = stride;
    member.for_each([&](int64_t task) {
      const int64_t row = task / across * height;
      const int64_t column = task % across * width;
      sums.rows = std::min(height, rows - row);
      sums.columns = std::min(width, columns - column);
      work(sums, row, column);
    });
  });
}

// Calls work(first column, part of the depth, next) for each strip of a block, a chunk at a time.
// `next` is what place(first column, depth) gives for the call after it.
template <class Place, class Work>
void for_each_strip(int64_t columns, int64_t strip, int64_t depth, int64_t chunk,
                    const Place& place, const Work& work) {
  for (int64_t k = 0; k < depth; k += chunk) {
    for (int64_t first = 0; first < columns; first += strip) {
      const char* next = first + strip < columns ? place(first + strip, k)
                         : k + chunk < depth     ? place(0, k + chunk)
                                                 : place(first + strip, 0);
      work(first, Range{k, std::min(chunk, depth - k)}, next);
    }
  }
}

}  // namespace dnnact::linear
