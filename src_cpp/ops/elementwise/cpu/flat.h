// Kernels on runs of any length and dtype.
#pragma once

#include <optional>

#include "ops/elementwise/job.h"
#include "ops/elementwise/simd/kernel_set.h"

namespace dnnact::elementwise {

// Runs whole blocks in place, and the tail through the same code: overlapped, or else padded.
void run_kernel(Kernel kernel, int64_t block, const Tile& tile);

// Something that computes tiles in place of the vector kernel.
struct TileEngine {
  virtual ~TileEngine() = default;
  virtual void run(const Tile& tile) const = 0;
  // The tile that suits it, if any, when a thread has `share` elements to compute.
  virtual std::optional<int64_t> best_length(int64_t share) const = 0;
};

// Computes a job's flat tiles: with the engine, or else with the vector kernel.
class FlatKernel {
 public:
  FlatKernel(const FormulaInfo& formula, Pass pass, DType compute, const TileEngine* engine)
      : engine_(engine) {
    const KernelSet& set = kernels_for(compute);
    kernel_ = set.flat[formula.row][static_cast<int>(pass)];
    block_ = set.block;
  }

  void operator()(const Tile& tile) const {
    engine_ != nullptr ? engine_->run(tile) : run_kernel(kernel_, block_, tile);
  }

 private:
  const TileEngine* engine_;
  Kernel kernel_;
  int64_t block_;
};

// Whether subnormals are flushed while a formula runs.
bool flushes(const FormulaInfo& formula, const Reals& reals);

// Whether kernels of this compute type take `dtype` as it is.
constexpr bool kernels_take(DType compute, DType dtype) {
  return (compute == DType::kFloat64) == (dtype == DType::kFloat64);
}

// Whether kernels can use this operand where it lies, given the stride between its elements.
bool usable_in_place(const Job& job, int slot, int64_t stride);

inline Port dense_port(char* data, DType dtype, Store store = Store::kPlain) {
  return {data, static_cast<int16_t>(size_of(dtype)), dtype, store};
}

// An input that reads as zeros, or an output that is skipped.
inline Port unused_port(DType compute) {
  alignas(64) static char zeros[kBlockBytes];
  return {zeros, 0, compute, Store::kSkip};
}

// With every port unused.
inline Tile blank_tile(DType compute, const Reals& reals) {
  const Port unused = unused_port(compute);
  return {{unused, unused, unused, unused, unused}, 0, {reals[0], reals[1]}};
}

inline Port advanced(Port port, int64_t elements) {
  port.data += elements * port.step;
  return port;
}

// Copies between any two dtypes, rounding once. Both ports are dense unless kernels take both.
// `to` may add if it is of a compute type at least as wide as `from`.
void convert(const Port& from, const Port& to, int64_t count);

// Adds up `rows` runs, `from.row_stride` apart, into `to`, which is of the compute type.
void add_rows(const Port& from, const Port& to, int64_t rows, int64_t count);

}  // namespace dnnact::elementwise
