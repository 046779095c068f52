// Takes the place of the kernels' two PTX instructions, by plain arithmetic.
#pragma once

namespace dnnact::cuda {

inline float from_float16(unsigned short bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const float special = fraction == 0 ? __builtin_inff() : __builtin_nanf("");
  const float size = exponent == 31  ? special
                     : exponent == 0 ? __builtin_ldexpf(fraction, -24)
                                     : __builtin_ldexpf(1024 + fraction, exponent - 25);
  return (bits & 0x8000) != 0 ? -size : size;
}

inline unsigned short to_float16(float value) {
  const int sign = __builtin_signbit(value) ? 0x8000 : 0;
  const float size = __builtin_fabsf(value);
  if (size != size) return 0x7fff;
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = size < 0x1p-14F ? -14 : __builtin_ilogbf(size);
  const int units = __builtin_rintf(__builtin_ldexpf(size, 10 - exponent));
  return sign | (((exponent + 14) << 10) + units);
}

}  // namespace dnnact::cuda
