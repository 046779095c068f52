// layer_norm, which is centered, and rms_norm, for any sweep.
#pragma once

#include "math/functions.h"
#include "ops/rowwise/simd/sweeps.h"

namespace dnnact::rowwise {
namespace {

// An element's normalized value is (x * scale - mean - correction) * factor.
struct Statistics {
  Single scale;  // a power of two
  Single mean;
  Single correction;
  Single factor;
  Single slope;  // 1 / sqrt(variance + eps), unscaled

  template <bool kCentered, class Place>
  DNNACT_FN auto normalized(Place at, Rows x) const {
    if constexpr (!kCentered) return at.read(x) * at(scale) * at(factor);
    return (mad(at.read(x), at(scale), at(-mean)) - at(correction)) * at(factor);
  }
};

// For any finite row. It is scaled to about 1, and its mean is found twice.
template <bool kCentered, class Sweep>
__attribute__((noinline)) Statistics careful_statistics(Sweep sweep, Rows x, Real eps) {
  const Single zero(0);
  const Single floor = root(Single(eps));
  const Single peak =
      fold<Largest>(sweep, [x](auto at) DNNACT_INLINE { return magnitude(at.read(x)); });
  const Single least(math::kLeastNormal<Single>);
  const Single size = math::clamp(at_least(peak, floor), least, Single(1) / least);
  Statistics found{Single(1) / bits_and(size, math::infinity<Single>()), zero, zero, Single(1),
                   zero};
  const auto moments = [&]() __attribute__((noinline)) {
    return means(sweep, [x, found](auto at) DNNACT_INLINE {
      const auto deviation = found.template normalized<kCentered>(at, x);
      return Pair{deviation, deviation * deviation};
    });
  };
  Pair<Single> last = moments();
  if constexpr (kCentered) {
    found.mean = last.first;
    last = moments();
    // In a nearly constant row, only the number nearest to the mean is near enough.
    if (const auto is_far = last.first * last.first * Single(4) > last.second; any(is_far)) {
      found.mean = found.mean + keep(is_far, last.first);
      last = moments();
    }
    found.correction = last.first;
  }
  const Single variance = last.second - found.correction * found.correction;
  const Single factor = Single(1) / root(mad(floor * found.scale, floor * found.scale, variance));
  // Beside a huge constant row, the scaled eps may have vanished.
  const auto is_constant = (variance == zero) & (floor > zero) & (floor < peak);
  found.factor = where(is_constant, zero, factor);
  found.slope = where(is_constant, Single(1) / floor, factor * found.scale);
  return found;
}

// One sweep will do unless the squares leave the dtype's range, or the mean's cancels them.
template <bool kCentered, class Sweep>
DNNACT_FN Statistics statistics(const Sweep& sweep, Rows x, Real eps) {
  const Pair<Single> moments = means(sweep, [x](auto at) DNNACT_INLINE {
    const auto value = at.read(x);
    return Pair{value, value * value};
  });
  const Single mean = kCentered ? moments.first : Single(0);
  const Single square = mean * mean;
  const Single variance = moments.second - square;
  const Single total = variance + Single(eps);
  const Single factor = Sweep::inverse_root(total);
  const Statistics quick{Single(1), mean, Single(0), factor, factor};
  const auto holds = (square <= variance + variance) & math::is_finite(total) &
                     (total > Single(math::kLeastNormal<Single> * 0x1p30));
  if (usually(!any(sweep.rows_in(!holds)))) return quick;
  const Statistics careful = careful_statistics<kCentered>(sweep, x, eps);
  return {where(holds, quick.scale, careful.scale), where(holds, mean, careful.mean),
          where(holds, quick.correction, careful.correction), where(holds, factor, careful.factor),
          where(holds, factor, careful.slope)};
}

template <class Place, class V>
DNNACT_FN V weighted(Place at, V value, const char* weight) {
  return usually(weight != nullptr) ? value * at.parameter(weight) : value;
}

template <bool kCentered>
struct Norm {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Statistics found = statistics<kCentered>(sweep, tile.x, tile.eps);
    for_each(sweep, [found, x = tile.x, out = tile.out, weight = tile.weight,
                     bias = tile.bias](auto at) DNNACT_INLINE {
      at.fetch_next(x, out);
      const auto value = weighted(at, found.normalized<kCentered>(at, x), weight);
      at.write(out, kCentered && usually(bias != nullptr) ? value + at.parameter(bias) : value);
    });
  }
};

// slope (g - mean(g) - n mean(g n)), where n is normalized and g is dy times the weight.
template <bool kCentered>
struct NormBackward {
  template <class Sweep>
  static DNNACT_FN void run(const Sweep& sweep, const Tile& tile) {
    const Rows x = tile.x;
    const Rows dy = tile.dy;
    const Rows out = tile.out;
    const char* weight = tile.weight;
    const Statistics found = statistics<kCentered>(sweep, x, tile.eps);
    const Pair<Single> mean =
        means(sweep, [=, dweight = tile.dweight, dbias = tile.dbias](auto at) DNNACT_INLINE {
          const auto normalized = found.normalized<kCentered>(at, x);
          const auto incoming = at.read(dy);
          if (usually(dweight != nullptr)) at.add_to(kOfWeight, dweight, incoming * normalized);
          if (kCentered && usually(dbias != nullptr)) at.add_to(kOfBias, dbias, incoming);
          const auto gradient = weighted(at, incoming, weight);
          return Pair{gradient, gradient * normalized};
        });
    if (out.data == nullptr) return;
    for_each(sweep, [=](auto at) DNNACT_INLINE {
      at.fetch_next(x, dy, out);
      auto gradient = weighted(at, at.read(dy), weight);
      if constexpr (kCentered) gradient = gradient - at(mean.first);
      at.write(out, mad(found.normalized<kCentered>(at, x), at(-mean.second), gradient) *
                        at(found.slope));
    });
  }
};

}  // namespace
}  // namespace dnnact::rowwise
