// Between arrays of any dtype and layout, and rows of whole registers.
#pragma once

#include "ops/attention/simd/kernel_set.h"
#include "simd/outer_product.h"

namespace dnnact::attention {
namespace {

using namespace simd;

constexpr DType kCompute = kRealBytes == 4 ? DType::kFloat32 : DType::kFloat64;
constexpr int64_t kBlockRegisters = kKeyBlock / kLanes;
constexpr Real kHidden = -__builtin_inff();

DNNACT_FN int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
DNNACT_FN int64_t greatest(int64_t a, int64_t b) { return a < b ? b : a; }
DNNACT_FN int64_t registers_for(int64_t items) { return (items + kLanes - 1) / kLanes; }

// Hands out consecutive parts of a buffer. On a null one, it only adds up their sizes.
class Parts {
 public:
  DNNACT_FN explicit Parts(char* buffer) : buffer_(buffer) {}
  DNNACT_FN Reg* take(int64_t registers) {
    const int64_t start = bytes_;
    bytes_ += (registers * kRegisterBytes + 63) / 64 * 64;
    return buffer_ != nullptr ? reinterpret_cast<Reg*>(buffer_ + start) : nullptr;
  }
  DNNACT_FN int64_t bytes() const { return bytes_; }

 private:
  char* buffer_;
  int64_t bytes_ = 0;
};

DNNACT_FN const char* bytes_of(const void* data) { return static_cast<const char*>(data); }

// Whether registers can be read from its rows.
DNNACT_FN bool is_plain(const Operand& array) {
  const DType dtype = array.dtype;
  const bool is_own = dtype == kCompute || (kRealBytes == 4 && dtype != DType::kFloat64);
  return is_own && !array.byte_swapped && array.step == (dtype == kCompute ? kRealBytes : 2);
}

// Into rows of `stride` registers. A row's last register is filled up with zeros.
void stage(const Operand& array, const char* from, int64_t rows, int64_t columns, Reg* to,
           int64_t stride) {
  const int64_t whole = columns / kLanes;
  const int64_t rest = columns % kLanes;
  if (!is_plain(array)) {
    for (int64_t row = 0; row < rows && rest > 0; ++row) to[row * stride + whole] = Reg{};
    return convert(from, array, reinterpret_cast<char*>(to),
                   {kCompute, false, stride * kRegisterBytes, kRealBytes}, rows, columns);
  }
  with_storage(array.dtype, [&, row_stride = array.row_stride](auto storage) DNNACT_INLINE {
    using S = decltype(storage);
    for (int64_t row = 0; row < rows; ++row, from += row_stride, to += stride) {
      // Without the constraint, the compiler would call memcpy for each short row.
      for (int64_t i = 0; i < whole; ++i)
        to[i] = in_register(S::template read<Single>(from + i * S::kBytes).r[0]);
      if (usually(rest == 0)) continue;
      if (whole > 0) {
        const int64_t last = columns - kLanes;  // overlaps the register before it
        to[whole] = Reg{};
        store(reinterpret_cast<char*>(to) + last * kRealBytes,
              S::template read<Single>(from + last * S::kItemBytes).r[0]);
        continue;
      }
      char padded[S::kBytes] = {};
      __builtin_memcpy(padded, from, rest * S::kItemBytes);
      to[0] = S::template read<Single>(padded).r[0];
    }
  });
}

// Rows of the compute type.
struct Rows {
  const char* data;
  int64_t stride;
};

DNNACT_FN Rows staged(const Operand& array, const char* from, int64_t rows, int64_t columns,
                      Reg* to) {
  stage(array, from, rows, columns, to, registers_for(columns));
  return {bytes_of(to), registers_for(columns) * kRegisterBytes};
}

// Writes a row times a factor, and may change `from`.
DNNACT_FN void write_row(Reg* from, Reg factor, int64_t columns, const Operand& array, char* to) {
  if (rarely(!is_plain(array) || (columns < kLanes && array.dtype != kCompute))) {
    for (int64_t i = 0; i < registers_for(columns); ++i) from[i] *= factor;
    return convert(bytes_of(from), {kCompute, false, 0, kRealBytes}, to, array, 1, columns);
  }
  if (columns < kLanes) return store_first(to, from[0] * factor, columns);
  with_storage(array.dtype, [&](auto storage) DNNACT_INLINE {
    using S = decltype(storage);
    for (int64_t next = 0; next < columns; next += kLanes) {
      const int64_t first = least(next, columns - kLanes);  // the last register may overlap
      S::write(to + first * S::kItemBytes,
               Single(load(bytes_of(from) + first * kRealBytes) * factor));
    }
  });
}

// A scale goes into the queries, unless that could make a finite score overflow on the way.
struct Scale {
  DNNACT_FN explicit Scale(double scale)
      : is_late(scale > 1 || scale < -1),
        of_queries(broadcast(is_late ? 1 : static_cast<Real>(scale))),
        of_scores(broadcast(is_late ? static_cast<Real>(scale) : 1)) {}

  bool is_late;
  Reg of_queries;
  Reg of_scores;
};

}  // namespace
}  // namespace dnnact::attention
