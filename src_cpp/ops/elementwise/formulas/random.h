// The counter-based generator behind rrelu: a keyed hash of the element's index.
#pragma once

#include "ops/elementwise/formulas/formula.h"

namespace dnnact::formulas {

// Spreads a seed over 64 bits, so that neighbouring seeds give unrelated streams.
// The multipliers are SplitMix64's.
DNNACT_FN unsigned long long random_key(unsigned long long seed) {
  unsigned long long z = seed + 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// The multipliers are MurmurHash3's.
DNNACT_FN unsigned scramble(unsigned z) {
  z = (z ^ (z >> 16)) * 0x85ebca6bU;
  z = (z ^ (z >> 13)) * 0xc2b2ae35U;
  return z ^ (z >> 16);
}

// One of the 2^24 evenly spaced numbers in [0, 1). The arithmetic is 32-bit so that it vectorises.
DNNACT_FN float uniform(unsigned long long key, unsigned long long index) {
  const unsigned low = scramble(static_cast<unsigned>(index) ^ static_cast<unsigned>(key));
  const unsigned high = static_cast<unsigned>(index >> 32) ^ static_cast<unsigned>(key >> 32);
  return static_cast<float>(static_cast<int>(scramble(low + high) >> 8)) * 0x1p-24F;
}

}  // namespace dnnact::formulas
