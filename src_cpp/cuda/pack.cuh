// Loads and stores of a few neighbouring elements in one access.
#pragma once

#include <cuda/half.cuh>

#include "cuda/scalar.cuh"

namespace dnnact::cuda {

// The storage types, under their Python names.
using float32 = float;
using float64 = double;
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};

DNNACT_DEVICE float widen(float x) { return x; }
DNNACT_DEVICE double widen(double x) { return x; }
DNNACT_DEVICE float widen(float16 x) { return from_float16(x.bits); }
DNNACT_DEVICE float widen(bfloat16 x) { return math::from_bits(unsigned{x.bits} << 16); }

// Rounds to odd, so that a second rounding to a half gives what a single one would.
DNNACT_DEVICE float before_half(float x) { return x; }
DNNACT_DEVICE float before_half(double x) {
  const float cut = __double2float_rz(x);
  return math::from_bits(math::bits_of(cut) | (cut == x ? 0U : 1U));
}

template <class T>
DNNACT_DEVICE void narrow(T x, float& to) {
  to = static_cast<float>(x);
}
template <class T>
DNNACT_DEVICE void narrow(T x, double& to) {
  to = x;
}
template <class T>
DNNACT_DEVICE void narrow(T x, float16& to) {
  to.bits = to_float16(before_half(x));
}
template <class T>
DNNACT_DEVICE void narrow(T x, bfloat16& to) {
  const unsigned bits = math::bits_of(before_half(x));
  to.bits = x == x ? (bits + 0x7fff + ((bits >> 16) & 1)) >> 16 : 0x7fff;
}

template <class Item, int kWidth>
struct alignas(sizeof(Item) * kWidth > 16 ? 16 : sizeof(Item) * kWidth) Pack {
  Item items[kWidth];
};

// `step` is the item's size, or 0 to repeat one item.
template <class Item, int kWidth>
DNNACT_DEVICE Pack<Item, kWidth> load(const char* from, long long step) {
  if (kWidth == 1 || step != 0) return *reinterpret_cast<const Pack<Item, kWidth>*>(from);
  Pack<Item, kWidth> pack;
  const Item item = *reinterpret_cast<const Item*>(from);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack.items[i] = item;
  return pack;
}

template <class Item, int kWidth, class T>
DNNACT_DEVICE void store(char* to, const T* values, bool accumulate) {
  Pack<Item, kWidth>& target = *reinterpret_cast<Pack<Item, kWidth>*>(to);
  Pack<Item, kWidth> pack;
  if (accumulate) {
    pack = target;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) narrow(values[i] + T(widen(pack.items[i])), pack.items[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) narrow(values[i], pack.items[i]);
  }
  target = pack;
}

}  // namespace dnnact::cuda
