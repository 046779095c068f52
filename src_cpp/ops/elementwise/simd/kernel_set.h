// What the loop asks of an instruction set. Only plain data crosses this boundary: an inline
// function shared with an AVX-512 object could be the copy that the linker keeps.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/signature.h"

namespace dnnact::elementwise {

// The longest block of any instruction set, in elements and in bytes.
constexpr int64_t kLongestBlock = 64;
constexpr int64_t kBlockBytes = 256;

constexpr int32_t kUsualAhead = 2048;

enum class Store : uint8_t {
  kSkip,
  kPlain,
  kAdd,     // compute type only
  kStream,  // past the caches; the address is aligned to 64 bytes
};

// A flat run of one operand: the compute type, or a half under float32.
struct Port {
  char* data;
  int16_t step;  // bytes per element; 0 reads one block again and again
  DType dtype;
  Store store;
  int32_t ahead = kUsualAhead;  // where to prefetch, in bytes
  int64_t row_stride = 0;       // bytes from one row to the next
};

struct Tile {
  Port ports[5];  // by Slot
  int64_t count;
  double reals[2];
  int64_t row_length = 0;  // for a row kernel
};

// A flat kernel takes a count that is a multiple of the set's block.
using Kernel = void (*)(const Tile&);

// A row kernel takes rows from the set's lanes to kLongestRow long, whose ports are dense and all
// of one dtype. The exceptions are of the compute type: an output that adds, and a constant operand
// and its gradient, which have one value per row.
constexpr int64_t kLongestRow = 16384;
enum class RowForm : uint8_t { kNoConstant, kConstantX, kConstantY };
using RowKernels = Kernel (*)(Pass pass, RowForm form, DType dtype);

// Where oneDNN is trusted: inside [low, high], except nonzero magnitudes in [gap_start, gap_end).
struct Trust {
  float low;
  float high;
  float gap_end = 0;
  float gap_start = 0;
};

// For one compute type. The helpers work on scratch buffers and may read and write up to a block
// past their ends.
struct KernelSet {
  int64_t block;
  int64_t lanes;
  const Kernel (*flat)[kPassCount];  // by the formula's row, and Pass
  const RowKernels* rows;            // by the formula's row; null where there are none
  // (outer, inner) -> (outer, copies, inner)
  void (*expand)(const char* from, char* to, int64_t outer, int64_t copies, int64_t inner);
  // (outer, terms, inner) -> (outer, inner), summed pairwise
  void (*fold)(const Port& from, char* to, int64_t outer, int64_t terms, int64_t inner);
  // (rows, count) -> (count), where the rows are `from.row_stride` apart
  void (*add_rows)(const Port& from, char* to, int64_t rows, int64_t count);
  // Kahan's sum; `restart` ignores what `sums` and `errors` held
  void (*add_compensated)(const char* values, char* sums, char* errors, int64_t count,
                          bool restart);
  void (*draw_uniform)(uint64_t key, int64_t index, int64_t stride, char* to, int64_t count);
  bool (*all_trusted)(const char* values, int64_t count, const Trust& trust);
  // Takes `exact` wherever `values` is not trusted.
  void (*patch)(const char* values, const char* exact, char* results, int64_t count,
                const Trust& trust);
  // (rows, columns) -> (columns, rows). This one stays inside its operands.
  void (*transpose)(const char* from, int64_t from_stride, char* to, int64_t to_stride,
                    int64_t rows, int64_t columns);
};

// Of the chosen instruction set.
const KernelSet& kernels_for(DType compute);

}  // namespace dnnact::elementwise
