// The kernel form for cheap two-input operations on a tile of rows. An operand that is constant
// along a row stays in a register, and so does the sum of its gradient.
#pragma once

#include "ops/elementwise/formulas/list.h"
#include "ops/elementwise/simd/kernel_set.h"
#include "ops/elementwise/simd/reshape.h"

namespace dnnact::elementwise {
namespace {

// Wide and Narrow are one formula on Vec and on Single.
template <class Wide, class Narrow, Pass kPass, class Source, RowForm kForm>
class Rows {
 public:
  static void run(const Tile& tile) {
    Rows rows(tile);
    int64_t left = tile.count / tile.row_length;
    if constexpr (!kBackward) {
      if (tile.row_length >= kShortestAligned && rows.out_x_.store == Store::kPlain) {
        for (; left > 0; --left, rows.advance()) rows.run_aligned_row();
      }
    }
    for (; left > 0; --left, rows.advance()) rows.run_row();
  }

 private:
  static constexpr bool kBackward = kPass == Pass::kBackward;
  static constexpr bool kConstantX = kForm == RowForm::kConstantX;
  static constexpr bool kConstantY = kForm == RowForm::kConstantY;
  static constexpr bool kStoresX = !kBackward || !kConstantX;
  static constexpr bool kStoresY = kBackward && !kConstantY;
  static constexpr bool kSums = kBackward && kForm != RowForm::kNoConstant;
  // A long row is summed in stretches, so that no accumulator takes many terms.
  static constexpr int64_t kStretch = 16 * Vec::kCount;
  static constexpr int64_t kShortestAligned = 8 * Vec::kCount;

  // Local copies, since a store through char* could otherwise change them.
  DNNACT_FN explicit Rows(const Tile& tile)
      : incoming_(tile.ports[0]),
        x_(tile.ports[1]),
        y_(tile.ports[2]),
        out_x_(tile.ports[3]),
        out_y_(tile.ports[4]),
        last_(tile.row_length - kLanes),
        wide_end_((tile.row_length - 1) / Vec::kCount * Vec::kCount),
        only_in_last_(
            ~lanes_below(static_cast<Integer>(-tile.row_length & (kLanes - 1)), EachLane{})) {}

  DNNACT_FN void advance() {
    if constexpr (kBackward) incoming_.data += incoming_.row_stride;
    x_.data += x_.row_stride;
    y_.data += y_.row_stride;
    out_x_.data += out_x_.row_stride;
    if constexpr (kBackward) out_y_.data += out_y_.row_stride;
  }

  DNNACT_FN Real read_constant() const {
    return kConstantX ? load<Real>(x_.data) : kConstantY ? load<Real>(y_.data) : 0;
  }

  // Without a sum, whose order must not depend on an address, the stores can be aligned.
  DNNACT_FN void run_aligned_row() const {
    const Real constant = read_constant();
    // Each end overlaps its neighbour, so in place it is computed first and stored last.
    int64_t at = -reinterpret_cast<intptr_t>(out_x_.data) / Source::kItemBytes & (kLanes - 1);
    if (at != 0) {
      const formulas::Gradients<Single> first = compute<Single, Narrow, false>(0, constant);
      write(at, compute<Single, Narrow, false>(at, constant));
      write(0, first);
      at += kLanes;
    }
    for (; at + Vec::kCount <= last_; at += Vec::kCount)
      write(at, compute<Vec, Wide, true>(at, constant));
    const formulas::Gradients<Single> last = compute<Single, Narrow, true>(last_, constant);
    for (; at < last_; at += kLanes) write(at, compute<Single, Narrow, false>(at, constant));
    write(last_, last);
  }

  DNNACT_FN void run_row() const {
    const Real constant = read_constant();
    // The last register overlaps the one before. Computed first and stored last, it gives the
    // shared elements the same values, even in place.
    const formulas::Gradients<Single> last = compute<Single, Narrow, true>(last_, constant);
    Reg sum = (Reg)((Flags)term(last).r[0] & only_in_last_);
    if (wide_end_ > 0) sum = sum + run_wide(constant);
    int64_t at = wide_end_;
#pragma GCC unroll 3
    for (int i = 1; i < kRegisters; ++i, at += kLanes) {
      if (at >= last_) break;
      const formulas::Gradients<Single> results = compute<Single, Narrow, false>(at, constant);
      write(at, results);
      sum = sum + term(results).r[0];
    }
    write(last_, last);
    const Port& summed = kConstantX ? out_x_ : out_y_;
    if (kSums && usually(summed.store != Store::kSkip)) store(summed.data, sum_of_lanes(sum));
  }

  DNNACT_FN Reg run_wide(Real constant) const {
    Reg stretches[kLongestRow / kStretch];
    int64_t count = 0;
    int64_t at = 0;
    do {
      const int64_t end = kSums && at + kStretch < wide_end_ ? at + kStretch : wide_end_;
      Vec sums(0);
      do {
        const formulas::Gradients<Vec> results = compute<Vec, Wide, true>(at, constant);
        write(at, results);
        sums = sums + term(results);
      } while ((at += Vec::kCount) < end);
      if (!kSums || usually(wide_end_ <= kStretch)) return sums.sum_of_registers();
      stretches[count++] = sums.sum_of_registers();
    } while (at < wide_end_);
    return Terms<Plain>::sum<Reg>(reinterpret_cast<const char*>(stretches), count, sizeof(Reg));
  }

  template <class V>
  static DNNACT_FN V term(const formulas::Gradients<V>& results) {
    return kConstantX ? results.x : results.y;
  }

  template <class V, bool kPrefetch>
  static DNNACT_FN V read(const Port& port, int64_t at) {
    const char* from = port.data + at * Source::kItemBytes;
    if constexpr (kPrefetch && kPrefetchesCached)
      prefetch<V::kCount * Source::kItemBytes>(from + kUsualAhead);
    return Source::template read<V>(from);
  }

  // With what an adding output already holds.
  template <class V, class F, bool kPrefetch>
  DNNACT_FN formulas::Gradients<V> compute(int64_t at, Real constant) const {
    formulas::Gradients<V> results =
        formulas::evaluate<kPass>(F{}, kBackward ? read<V, kPrefetch>(incoming_, at) : V(0),
                                  kConstantX ? V(constant) : read<V, kPrefetch>(x_, at),
                                  kConstantY ? V(constant) : read<V, kPrefetch>(y_, at));
    if (kBackward && kStoresX && rarely(out_x_.store == Store::kAdd))
      results.x = results.x + Plain::read<V>(out_x_.data + at * kRealBytes);
    if (kStoresY && rarely(out_y_.store == Store::kAdd))
      results.y = results.y + Plain::read<V>(out_y_.data + at * kRealBytes);
    return results;
  }

  template <class V>
  static DNNACT_FN void write(const Port& port, int64_t at, V value) {
    if (usually(port.store == Store::kPlain)) {
      Source::write(port.data + at * Source::kItemBytes, value, false);
    } else if (kBackward && port.store == Store::kAdd) {
      Plain::write(port.data + at * kRealBytes, value);
    } else if (!kBackward || port.store == Store::kStream) {
      Source::write(port.data + at * Source::kItemBytes, value, true);
    }
  }

  template <class V>
  DNNACT_FN void write(int64_t at, const formulas::Gradients<V>& results) const {
    if constexpr (kStoresX) write(out_x_, at, results.x);
    if constexpr (kStoresY) write(out_y_, at, results.y);
  }

  Port incoming_;
  Port x_;
  Port y_;
  Port out_x_;
  Port out_y_;
  const int64_t last_;
  const int64_t wide_end_;
  const Flags only_in_last_;
};

template <class Wide, class Narrow>
Kernel choose_row_kernel(Pass pass, RowForm form, DType dtype) {
  return with_storage(dtype, [&](auto source) {
    using Source = decltype(source);
    static constexpr Kernel kKernels[2][3] = {
        {Rows<Wide, Narrow, Pass::kForward, Source, RowForm::kNoConstant>::run,
         Rows<Wide, Narrow, Pass::kForward, Source, RowForm::kConstantX>::run,
         Rows<Wide, Narrow, Pass::kForward, Source, RowForm::kConstantY>::run},
        {Rows<Wide, Narrow, Pass::kBackward, Source, RowForm::kNoConstant>::run,
         Rows<Wide, Narrow, Pass::kBackward, Source, RowForm::kConstantX>::run,
         Rows<Wide, Narrow, Pass::kBackward, Source, RowForm::kConstantY>::run}};
    return kKernels[static_cast<int>(pass)][static_cast<int>(form)];
  });
}

// Fused operations spend their time in the activation, and would multiply the build.
template <class Wide, class Narrow>
constexpr RowKernels row_kernels() {
  constexpr bool kTwoArrays = Wide::kPairing == formulas::Pairing::kBroadcast ||
                              Wide::kPairing == formulas::Pairing::kAlongAxis;
  if constexpr (kTwoArrays && Wide::kFusion == nullptr) return choose_row_kernel<Wide, Narrow>;
  return nullptr;
}

}  // namespace
}  // namespace dnnact::elementwise
