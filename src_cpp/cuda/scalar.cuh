// The value type of the formulas on the GPU (see math/value.h): one thread's float or double.
// It must be included before them.
#pragma once

#define DNNACT_DEVICE __device__ __forceinline__

namespace dnnact::math {

DNNACT_DEVICE unsigned bits_of(float x) { return __float_as_uint(x); }
DNNACT_DEVICE unsigned long long bits_of(double x) { return __double_as_longlong(x); }
DNNACT_DEVICE float from_bits(unsigned bits) { return __uint_as_float(bits); }
DNNACT_DEVICE double from_bits(unsigned long long bits) { return __longlong_as_double(bits); }

DNNACT_DEVICE float mad(float a, float b, float c) { return fmaf(a, b, c); }
DNNACT_DEVICE double mad(double a, double b, double c) { return fma(a, b, c); }
DNNACT_DEVICE float root(float x) { return sqrtf(x); }
DNNACT_DEVICE double root(double x) { return sqrt(x); }
DNNACT_DEVICE float nearest_integer(float x) { return rintf(x); }
DNNACT_DEVICE double nearest_integer(double x) { return rint(x); }
DNNACT_DEVICE float magnitude(float x) { return fabsf(x); }
DNNACT_DEVICE double magnitude(double x) { return fabs(x); }
DNNACT_DEVICE float with_sign_of(float x, float sign) { return copysignf(x, sign); }
DNNACT_DEVICE double with_sign_of(double x, double sign) { return copysign(x, sign); }
DNNACT_DEVICE float exact_pow(float x, float exponent) { return powf(x, exponent); }
DNNACT_DEVICE double exact_pow(double x, double exponent) { return pow(x, exponent); }
DNNACT_DEVICE bool any(bool mask) { return mask; }

template <class T>
constexpr int kFractionBits = sizeof(T) == 4 ? 23 : 52;

template <class T>
DNNACT_DEVICE T where(bool mask, T a, T b) {
  return mask ? a : b;
}
template <class T>
DNNACT_DEVICE T keep(bool mask, T a) {
  return mask ? a : T(0);
}
template <class T>
DNNACT_DEVICE T at_least(T x, T low) {
  return x < low ? low : x;
}
template <class T>
DNNACT_DEVICE T at_most(T x, T high) {
  return x > high ? high : x;
}
template <class T>
DNNACT_DEVICE bool is_positive(T x) {
  return x > T(0);
}
template <class T>
DNNACT_DEVICE T bits_and(T a, T b) {
  return from_bits(bits_of(a) & bits_of(b));
}
template <class T>
DNNACT_DEVICE T bits_or(T a, T b) {
  return from_bits(bits_of(a) | bits_of(b));
}
template <class T>
DNNACT_DEVICE T low_bits_to_exponent(T x) {
  return from_bits(bits_of(x) << kFractionBits<T>);
}
template <class T>
DNNACT_DEVICE T exponent_to_low_bits(T x) {
  return from_bits(bits_of(x) >> kFractionBits<T>);
}
template <class T>
DNNACT_DEVICE T high_half(T x) {
  constexpr int kDropped = kFractionBits<T> / 2 + 1;
  return from_bits(bits_of(x) >> kDropped << kDropped);
}

}  // namespace dnnact::math
