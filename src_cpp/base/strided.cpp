#include "base/strided.h"

#include <algorithm>
#include <cstring>

namespace dnnact {
namespace {

// Short rows are the common case, and a call to memcpy would cost more than the copy.
template <int64_t kPiece>
inline void copy_bytes(char* to, const char* from, int64_t bytes) {
  if constexpr (kPiece > 2) {
    if (bytes < kPiece) return copy_bytes<kPiece / 2>(to, from, bytes);
  }
  for (int64_t at = 0; at < bytes - kPiece; at += kPiece) std::memcpy(to + at, from + at, kPiece);
  std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
}

template <int64_t kItem>
inline void copy_row(char* to, int64_t to_stride, const char* from, int64_t from_stride,
                     int64_t count) {
  if (to_stride == from_stride) return copy_bytes<64>(to, from, count * kItem);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kItem);
}

// Returns the end of the dense part that it covered.
template <bool kGather, int64_t kItem>
char* move(char* strided, const Runs& runs, int level, char* dense) {
  const Run outer = level > 0 ? runs[level] : Run{1, 0};
  const Run row = level >= 0 ? runs[0] : Run{1, kItem};
  for (int64_t i = 0; i < outer.size; ++i, strided += outer.stride) {
    if (level > 1) {
      dense = move<kGather, kItem>(strided, runs, level - 1, dense);
      continue;
    }
    if constexpr (kGather) {
      copy_row<kItem>(dense, kItem, strided, row.stride, row.size);
    } else {
      copy_row<kItem>(strided, row.stride, dense, kItem, row.size);
    }
    dense += row.size * kItem;
  }
  return dense;
}

template <bool kGather>
void move_items(const char* strided, const Runs& runs, const char* dense, int64_t item_bytes) {
  const auto mover = item_bytes == 4   ? move<kGather, 4>
                     : item_bytes == 8 ? move<kGather, 8>
                                       : move<kGather, 2>;
  mover(const_cast<char*>(strided), runs, runs.size() - 1, const_cast<char*>(dense));
}

}  // namespace

void gather(const char* strided, const Runs& runs, char* dense, int64_t item_bytes) {
  move_items<true>(strided, runs, dense, item_bytes);
}

void scatter(char* strided, const Runs& runs, const char* dense, int64_t item_bytes) {
  move_items<false>(strided, runs, dense, item_bytes);
}

void swap_bytes(char* dense, int64_t count, int64_t item_bytes) {
  for (int64_t i = 0; i < count; ++i, dense += item_bytes) std::reverse(dense, dense + item_bytes);
}

}  // namespace dnnact
