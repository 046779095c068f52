#include "ops/elementwise/cpu/flat.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace dnnact::elementwise {
namespace {

// Rounds to odd, so that a second rounding to a half gives what a single one would.
float narrow_for_half(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  uint32_t bits = 0;
  std::memcpy(&bits, &nearest, sizeof bits);
  bits = (bits - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1;
  float odd = 0;
  std::memcpy(&odd, &bits, sizeof odd);
  return odd;
}

// An array may start at any byte.
template <class T>
T item(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void set_item(char* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof value, &value, sizeof value);
}

void widen(const char* from, char* to, int64_t count, bool adding) {
  if (adding) {
    for (int64_t i = 0; i < count; ++i) set_item(to, i, item<double>(to, i) + item<float>(from, i));
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) set_item<double>(to, i, item<float>(from, i));
}

void narrow(const char* from, char* to, int64_t count, bool for_half) {
  if (for_half) {
    for (int64_t i = 0; i < count; ++i) set_item(to, i, narrow_for_half(item<double>(from, i)));
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) set_item(to, i, static_cast<float>(item<double>(from, i)));
}

void convert_through_float32(const Port& from, const Port& to, int64_t count) {
  constexpr int64_t kBatch = 256;
  alignas(64) char floats[kBatch * sizeof(float)];
  const Port middle = dense_port(floats, DType::kFloat32);
  for (int64_t done = 0; done < count; done += kBatch) {
    const int64_t batch = std::min(kBatch, count - done);
    if (from.dtype == DType::kFloat64) {
      narrow(advanced(from, done).data, floats, batch, true);
    } else {
      convert(advanced(from, done), middle, batch);
    }
    convert(middle, advanced(to, done), batch);
  }
}

// Whether computing an element again would change nothing.
bool can_run_twice(const Tile& tile) {
  for (const int slot : {kOutX, kOutY}) {
    const Port& out = tile.ports[slot];
    if (out.step == 0) continue;
    if (out.store == Store::kAdd) return false;
    for (int input = 0; input < kOutX; ++input) {
      if (tile.ports[input].data == out.data) return false;
    }
  }
  return true;
}

}  // namespace

void run_kernel(Kernel kernel, int64_t block, const Tile& tile) {
  const int64_t tail = tile.count & (block - 1);
  if (tail == 0) return kernel(tile);
  Tile part = tile;
  part.count -= tail;
  if (part.count > 0) kernel(part);
  if (part.count > 0 && can_run_twice(tile)) {
    for (Port& port : part.ports) {
      port = advanced(port, tile.count - block);
      if (port.store == Store::kStream) port.store = Store::kPlain;
    }
    part.count = block;
    return kernel(part);
  }

  alignas(64) char padded[kSlotCount][kBlockBytes];
  for (int slot = 0; slot < kSlotCount; ++slot) {
    Port& port = part.ports[slot];
    if (port.step == 0) continue;
    if (port.store == Store::kStream) port.store = Store::kPlain;
    if (slot < kOutX || port.store == Store::kAdd) {
      for (int64_t at = 0; at < block * port.step; at += 16) std::memset(padded[slot] + at, 0, 16);
      std::memcpy(padded[slot], advanced(port, tile.count - tail).data, tail * port.step);
    }
    port.data = padded[slot];
  }
  part.count = block;
  kernel(part);
  for (const int slot : {kOutX, kOutY}) {
    const Port& port = tile.ports[slot];
    if (port.step == 0) continue;
    std::memcpy(advanced(port, tile.count - tail).data, padded[slot], tail * port.step);
  }
}

// An extreme parameter could magnify a subnormal, or be one.
bool flushes(const FormulaInfo& formula, const Reals& reals) {
  return formula.flushes && std::all_of(reals.begin(), reals.end(), [](double real) {
           return real == 0 || (std::abs(real) > 1e-20 && std::abs(real) < 1e20);
         });
}

bool usable_in_place(const Job& job, int slot, int64_t stride) {
  const Operand& operand = job.operands[slot];
  if (slot >= kOutX && job.accumulate && operand.dtype != job.compute) return false;
  return operand.source == Operand::Source::kMemory && !operand.byte_swapped &&
         stride == size_of(operand.dtype) && kernels_take(job.compute, operand.dtype);
}

void convert(const Port& from, const Port& to, int64_t count) {
  const DType compute = compute_type(from.dtype);
  if (from.dtype == to.dtype && from.step != 0 && to.store == Store::kPlain) {
    std::memcpy(to.data, from.data, count * from.step);
  } else if (kernels_take(compute, to.dtype)) {
    const KernelSet& set = kernels_for(compute);
    const Port unused = unused_port(compute);
    run_kernel(set.flat[identity().row][0], set.block,
               {{unused, from, unused, to, unused}, count, {}});
  } else if (from.dtype == DType::kFloat32) {
    widen(from.data, to.data, count, to.store == Store::kAdd);
  } else if (to.dtype == DType::kFloat32) {
    narrow(from.data, to.data, count, false);
  } else {
    convert_through_float32(from, to, count);
  }
}

void add_rows(const Port& from, const Port& to, int64_t rows, int64_t count) {
  const KernelSet& set = kernels_for(to.dtype);
  if (count >= set.block) {
    const int64_t last = count - set.block;
    set.add_rows(from, to.data, rows, count & -set.block);
    if (count % set.block != 0)
      set.add_rows(advanced(from, last), advanced(to, last).data, rows, set.block);
    return;
  }
  Port row = from;
  for (int64_t i = 0; i < rows; ++i, row.data += row.row_stride)
    convert(row, dense_port(to.data, to.dtype, i == 0 ? Store::kPlain : Store::kAdd), count);
}

}  // namespace dnnact::elementwise
