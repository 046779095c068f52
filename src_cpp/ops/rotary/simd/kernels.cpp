// Compiled once per instruction set and compute type; DNNACT_KERNEL_SET names the result.
#include "ops/rotary/simd/kernel_set.h"
#include "simd/storage.h"

namespace dnnact::rotary {
namespace {

using namespace simd;

// At most a register of each half, from byte `at` of the row on.
template <class Stored>
DNNACT_FN void rotate_part(const Rows& rows, int64_t row, int64_t at, int64_t bytes) {
  char part[Stored::kBytes] = {};
  const auto place = [&](int array, int half) {
    return rows.starts[array] + row * rows.strides[array] + half * rows.half * Stored::kItemBytes +
           at;
  };
  const auto read = [&](int array, int half) {
    if (bytes == Stored::kBytes) return Stored::template read<Single>(place(array, half));
    __builtin_memcpy(part, place(array, half), bytes);
    return Stored::template read<Single>(part);
  };
  const auto write = [&](int half, Single value) {
    if (bytes == Stored::kBytes) return Stored::write(place(Rows::kOut, half), value);
    Stored::write(part, value);
    __builtin_memcpy(place(Rows::kOut, half), part, bytes);
  };
  const Single first = read(Rows::kX, 0);
  const Single second = read(Rows::kX, 1);
  write(0, first * read(Rows::kCos, 0) - second * read(Rows::kSin, 0));
  write(1, second * read(Rows::kCos, 1) + first * read(Rows::kSin, 1));
}

void rotate(const Rows& rows) {
  with_storage(rows.dtype, [&](auto storage) {
    using Stored = decltype(storage);
    const int64_t bytes = rows.half * Stored::kItemBytes;
    const int64_t whole = bytes / Stored::kBytes * Stored::kBytes;
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t at = 0; at < whole; at += Stored::kBytes)
        rotate_part<Stored>(rows, row, at, Stored::kBytes);
      if (whole < bytes) rotate_part<Stored>(rows, row, whole, bytes - whole);
    }
  });
}

}  // namespace

extern const KernelSet DNNACT_KERNEL_SET;
const KernelSet DNNACT_KERNEL_SET = {rotate};

}  // namespace dnnact::rotary
