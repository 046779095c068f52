// One pass over concrete memory: what a backend is asked to run.
#pragma once

#include <array>
#include <cstdint>

#include "base/rounding.h"
#include "base/view.h"
#include "ops/elementwise/formula_info.h"

namespace dnnact::elementwise {

// A forward result and the first gradient both go to kOutX.
enum Slot : uint8_t { kIncoming, kInX, kInY, kOutX, kOutY };
constexpr int kSlotCount = 5;
using Offsets = std::array<int64_t, kSlotCount>;

struct Operand {
  enum class Source : uint8_t {
    kAbsent,
    kMemory,
    kNumber,   // a Python number: `data` points at one host double
    kCounter,  // the C-order index, with strides counted in elements
  };
  Source source = Source::kAbsent;
  DType dtype = DType::kFloat32;
  bool byte_swapped = false;
  char* data = nullptr;

  bool present() const { return source != Source::kAbsent; }
};

// Stride 0 repeats an input and sums into an output.
struct Axis {
  int64_t size;
  Offsets strides;
};
using Axes = SmallVector<Axis>;

struct Job {
  Job(const FormulaInfo& of, Pass which, DType in) : formula(&of), pass(which), compute(in) {}

  const FormulaInfo* formula;
  Pass pass;
  DType compute;
  Reals reals{};
  uint64_t random_key = 0;
  bool accumulate = false;
  Operand operands[kSlotCount];
  Axes axes;  // fastest first; at least one; none is empty

  int64_t count() const;
  // How many elements of a slot the job touches.
  int64_t distinct_count(int slot) const;
  bool is_summed(int slot) const;
  bool has_sums() const { return is_summed(kOutX) || is_summed(kOutY); }
  // What a linear job's outputs are multiples of.
  int source_slot() const { return pass == Pass::kForward ? kInX : kIncoming; }
  // Whether every output is a fixed multiple of one input, so that summing may come first.
  bool is_linear() const;
  // Appends a slower axis, or merges it into the last where every operand allows.
  void add_axis(const Axis& axis);
};

// An array in a slot. Its axis 0 lies at `first_axis` of the domain.
struct Binding {
  const View* view = nullptr;
  int first_axis = 0;
  bool is_counter = false;
};
using Bindings = std::array<Binding, kSlotCount>;

// Fills in the job's operands and axes. `order` lists the domain's axes, slowest first.
void bind_operands(Job& job, const Dims& domain, const Dims& order, const Bindings& bindings);

// Copies `from`, which may be 0-d, into `to`.
Job copy_job(const View& from, const View& to);

// Makes a slot's distinct elements dense, as `dtype`, and returns their size in bytes. The caller
// points the operand at that much memory.
int64_t make_dense(Job& job, int slot, DType dtype);

// Moves a slot's distinct elements between two jobs that differ only in where it lives.
Job transfer_job(const Job& from, const Job& to, int slot);

// Adds up `parts` dense partial sums, `part_bytes` apart, into the slot's place in `to`.
Job combine_job(const Job& partial, const Job& to, int slot, int64_t parts, int64_t part_bytes);

}  // namespace dnnact::elementwise
