#include "ops/elementwise/onednn/primitives.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/errors.h"
#include "onednn/engine.h"
#include "runtime/openmp/openmp.h"
#include "runtime/thread_buffer.h"

namespace dnnact::elementwise {
namespace {

using Family = Recipe::Family;

constexpr DType kFloat = DType::kFloat32;

dnnl::memory::desc vector_of(int length) {
  return {{kLengths[length]}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::a};
}

// Making these costs more than running a primitive, so each thread keeps its own.
struct ThreadObjects {
  dnnl::memory memories[kLengthCount][kSlotCount];

  dnnl_memory_t wrap(int length, int slot, char* data) {
    dnnl::memory& memory = memories[length][slot];
    if (!memory) memory = dnnl::memory(vector_of(length), onednn::engine(), DNNL_MEMORY_NONE);
    memory.set_data_handle(data);
    return memory.get();
  }
};

std::array<int, kSlotCount> arguments_of(Family family, Pass pass) {
  const int second = family == Family::kEltwise  ? 0
                     : family == Family::kBinary ? DNNL_ARG_SRC_1
                                                 : DNNL_ARG_WEIGHTS;
  if (pass == Pass::kForward) return {0, DNNL_ARG_SRC, second, DNNL_ARG_DST, 0};
  return {DNNL_ARG_DIFF_DST, pass == Pass::kFromOutput ? DNNL_ARG_DST : DNNL_ARG_SRC, second,
          DNNL_ARG_DIFF_SRC, second != 0 ? DNNL_ARG_DIFF_WEIGHTS : 0};
}

bool is_plain(const Port& port) {
  return port.dtype == kFloat && port.step != 0 && port.store != Store::kAdd &&
         reinterpret_cast<uintptr_t>(port.data) % sizeof(float) == 0;
}

// One per slot, then one per output for the formula's results.
char* staging(int index) {
  constexpr int64_t kBytes = kLengths[kFirstCachedLength] * sizeof(float) + 192;
  thread_local ThreadBuffer scratch;
  return scratch.take((kSlotCount + 2) * kBytes) + index * kBytes;
}

}  // namespace

Primitives::Primitives(const FormulaInfo& formula, const Reals& reals, Pass pass,
                       const Primitives* forward)
    : recipe_(find_recipe(formula, reals, pass)),
      formula_(kernels_for(kFloat).flat[formula.row][static_cast<int>(pass)]),
      checks_(recipe_.needs_checks()),
      first_length_(checks_ || forward != nullptr ? kFirstCachedLength : 0),
      arguments_(arguments_of(recipe_.family, pass)) {
  if (pass != Pass::kForward && recipe_.family == Family::kBinary)
    refuse(Fault::kUnsupported, "oneDNN's binary primitive has no backward pass");
  for (int length = first_length_; length < kLengthCount; ++length) {
    descriptors_[length] = describe(length, forward);
    primitives_[length] = dnnl::primitive(descriptors_[length]);
    scratchpad_bytes_[length] = descriptors_[length].scratchpad_desc().get_size();
  }
  implementation_ = descriptors_.back().impl_info_str();
}

dnnl::primitive_desc Primitives::describe(int length, const Primitives* forward) const {
  const dnnl::engine& engine = onednn::engine();
  const dnnl::memory::desc data = vector_of(length);
  constexpr auto kTraining = dnnl::prop_kind::forward_training;
  const dnnl::primitive_attr attributes = onednn::shareable();
  const Recipe& r = recipe_;
  if (r.family == Family::kBinary) {
    return dnnl::binary::primitive_desc(engine, r.algorithm, data, data, data, attributes);
  }
  if (forward == nullptr) {
    if (r.family == Family::kPrelu) {
      return dnnl::prelu_forward::primitive_desc(engine, kTraining, data, data, data, attributes);
    }
    return dnnl::eltwise_forward::primitive_desc(engine, kTraining, r.algorithm, data, data,
                                                 r.alpha, r.beta, attributes);
  }
  dnnl_primitive_desc_t hint = forward->descriptors_[length].get();
  if (r.family == Family::kPrelu) {
    return dnnl::prelu_backward::primitive_desc(engine, data, data, data, data, data,
                                                dnnl::prelu_forward::primitive_desc(hint),
                                                attributes);
  }
  return dnnl::eltwise_backward::primitive_desc(engine, r.algorithm, data, data, data, r.alpha,
                                                r.beta, dnnl::eltwise_forward::primitive_desc(hint),
                                                attributes);
}

bool Primitives::runs_in_place(const Tile& tile) const {
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (arguments_[slot] != 0 && !is_plain(tile.ports[slot])) return false;
  }
  return true;
}

void Primitives::run(const Tile& tile) const {
  const openmp::SingleThreaded one_thread;
  Tile piece = tile;
  int length = runs_in_place(tile) ? first_length_ : kFirstCachedLength;
  for (int64_t left = tile.count; left > 0; left -= piece.count) {
    while (kLengths[length] > left && length + 1 < kLengthCount) ++length;
    piece.count = std::min(left, kLengths[length]);
    run_piece(length, piece);
    for (Port& port : piece.ports) port = advanced(port, piece.count);
  }
}

// A tile of any other length would end in a run of short primitives.
std::optional<int64_t> Primitives::best_length(int64_t share) const {
  for (int length = first_length_; length <= kFirstCachedLength; ++length) {
    if (share >= 2 * kLengths[length]) return kLengths[length];
  }
  return std::nullopt;
}

void Primitives::run_piece(int length, const Tile& piece) const {
  const int64_t count = kLengths[length];
  const auto usable = [&](const Port& port) { return piece.count == count && is_plain(port); };

  char* data[kSlotCount] = {};
  bool direct = arguments_[kOutY] == 0 && usable(piece.ports[kOutX]);
  for (int slot = 0; slot < kOutX; ++slot) {
    if (arguments_[slot] == 0) continue;
    const Port& port = piece.ports[slot];
    data[slot] = usable(port) ? port.data : staging(slot);
    if (!usable(port)) {
      convert(port, dense_port(data[slot], kFloat), piece.count);
      std::memset(data[slot] + piece.count * sizeof(float), 0,
                  (count - piece.count) * sizeof(float));
    }
    // In place, a repair would find its input gone.
    if (checks_ && port.data == piece.ports[kOutX].data) direct = false;
  }
  data[kOutX] = direct ? piece.ports[kOutX].data : staging(kOutX);
  if (arguments_[kOutY] != 0) data[kOutY] = staging(kOutY);
  execute(length, data);
  if (checks_) repair(piece, data, count);  // afterwards, while the inputs are in the cache
  for (const int slot : {kOutX, kOutY}) {
    if (direct || piece.ports[slot].store == Store::kSkip) continue;
    convert(dense_port(data[slot], kFloat), piece.ports[slot], piece.count);
  }
}

void Primitives::repair(const Tile& piece, char* const* data, int64_t count) const {
  const KernelSet& kernels = kernels_for(kFloat);
  bool computed = false;
  for (int input = 0; input < kOutX; ++input) {
    const std::optional<Trust>& trust = recipe_.trust[input];
    if (!trust || kernels.all_trusted(data[input], count, *trust)) continue;
    if (!std::exchange(computed, true)) {
      Tile exact = piece;
      for (const int slot : {kOutX, kOutY})
        exact.ports[slot] = dense_port(staging(slot + 2), kFloat);
      run_kernel(formula_, kernels.block, exact);
    }
    for (const int slot : {kOutX, kOutY}) {
      if (data[slot] != nullptr)
        kernels.patch(data[input], staging(slot + 2), data[slot], count, *trust);
    }
  }
}

void Primitives::execute(int length, char* const* data) const {
  thread_local ThreadObjects objects;
  dnnl_exec_arg_t arguments[kSlotCount + 1];
  int count = 0;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (arguments_[slot] == 0) continue;
    arguments[count++] = {arguments_[slot], objects.wrap(length, slot, data[slot])};
  }
  dnnl::memory scratchpad;
  if (scratchpad_bytes_[length] > 0) {
    scratchpad = dnnl::memory(descriptors_[length].scratchpad_desc(), onednn::engine());
    arguments[count++] = {DNNL_ARG_SCRATCHPAD, scratchpad.get()};
  }
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitives_[length].get(), onednn::stream().get(), count, arguments),
      "oneDNN could not execute a primitive");
}

}  // namespace dnnact::elementwise
