// Transposes a matrix of the compute type, a square of registers at a time.
#pragma once

#include "simd/lanes.h"

namespace dnnact::elementwise {
namespace {

using namespace simd;

// In squares of which at most kRows rows and kColumns columns are there.
template <int kRows, int kColumns>
void transpose_up_to(const char* from, int64_t from_stride, char* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t width = columns - column < kLanes ? columns - column : kLanes;
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t height = rows - row < kLanes ? rows - row : kLanes;
      const char* source = from + row * from_stride + column * sizeof(Real);
      char* target = to + column * to_stride + row * sizeof(Real);
      Reg square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        square[i] =
            i < kRows && usually(i < height) ? load_first(source + i * from_stride, width) : Reg{};
      transpose_square<kColumns <= kRows>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kColumns; ++i) {
        if (usually(i < width)) store_first(target + i * to_stride, square[i], height);
      }
    }
  }
}

void transpose(const char* from, int64_t from_stride, char* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  constexpr int kHalf = kLanes / 2;
  constexpr int kQuarter = (kLanes + 2) / 4;
  const auto chosen = columns <= kQuarter ? transpose_up_to<kLanes, kQuarter>
                      : rows <= kQuarter  ? transpose_up_to<kQuarter, kLanes>
                      : columns <= kHalf  ? transpose_up_to<kLanes, kHalf>
                      : rows <= kHalf     ? transpose_up_to<kHalf, kLanes>
                                          : transpose_up_to<kLanes, kLanes>;
  chosen(from, from_stride, to, to_stride, rows, columns);
}

}  // namespace
}  // namespace dnnact::elementwise
