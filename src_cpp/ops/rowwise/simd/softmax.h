// softmax and log_softmax, for any sweep.
#pragma once

#include "math/functions.h"
#include "ops/rowwise/simd/sweeps.h"

namespace dnnact::rowwise {
namespace {

// For x <= 0. It is exactly 0 for -inf.
template <class V>
DNNACT_FN V decayed(V x) {
  return math::exp_parts(at_least(x, V(math::kExpFloor<V>))).value();
}

template <class Sweep>
DNNACT_FN Single peak_of(const Sweep& sweep, Rows x) {
  return fold<Largest>(sweep, [x](auto at) DNNACT_INLINE { return at.read(x); });
}

// Writes exp(x - its peak), and returns the factor that makes probabilities of that.
template <class Sweep>
DNNACT_FN Single write_odds(const Sweep& sweep, Rows x, Rows out) {
  const Single peak = peak_of(sweep, x);
  return Sweep::inverse(fold<Add>(sweep, [=](auto at) DNNACT_INLINE {
    const auto odds = decayed(at.read(x) - at(peak));
    at.fetch_next(x, out);
    at.write(out, odds);
    return odds;
  }));
}

struct Softmax {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Rows out = tile.out;
    const Single factor = write_odds(sweep, tile.x, out);
    for_each(sweep, [=](auto at) DNNACT_INLINE { at.write(out, at.read(out) * at(factor)); });
  }
};

// y (dy - sum(y dy))
template <bool kFromOutput>
struct SoftmaxBackward {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Rows dy = tile.dy;
    const Rows out = tile.out;
    const Rows odds = kFromOutput ? tile.x : out;
    Single factor(1);
    if constexpr (!kFromOutput) factor = write_odds(sweep, tile.x, out);
    const Single mean = fold<Add>(
        sweep, [=](auto at) DNNACT_INLINE { return at.read(odds) * at(factor) * at.read(dy); });
    for_each(sweep, [=](auto at) DNNACT_INLINE {
      at.fetch_next(odds, dy, out);
      at.write(out, at.read(odds) * at(factor) * (at.read(dy) - at(mean)));
    });
  }
};

struct LogSoftmax {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Rows x = tile.x;
    const Rows out = tile.out;
    const Single peak = peak_of(sweep, x);
    const Single sum = fold<Add>(sweep, [=](auto at) DNNACT_INLINE {
      at.fetch_next(x, out);
      return decayed(at.read(x) - at(peak));
    });
    const math::LogParts<Single> parts = math::log_parts(sum);
    const Single log =
        where(math::is_nan(sum), sum, mad(parts.exponent, Single(math::kLn2), parts.rest));
    for_each(sweep, [=](auto at) DNNACT_INLINE { at.write(out, at.read(x) - at(peak) - at(log)); });
  }
};

// dy - exp(y) sum(dy)
template <bool kFromOutput>
struct LogSoftmaxBackward {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Rows x = tile.x;
    const Rows dy = tile.dy;
    const Rows out = tile.out;
    Single factor = -fold<Add>(sweep, [=](auto at) DNNACT_INLINE { return at.read(dy); });
    if constexpr (!kFromOutput) factor = factor * write_odds(sweep, x, out);
    for_each(sweep, [=](auto at) DNNACT_INLINE {
      const auto odds = kFromOutput ? math::exp_of_negative_part(at.read(x)).value() : at.read(out);
      at.fetch_next(x, dy, out);
      at.write(out, mad(odds, at(factor), at.read(dy)));
    });
  }
};

}  // namespace
}  // namespace dnnact::rowwise
