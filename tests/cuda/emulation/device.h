// Just enough of CUDA C++ for the host compiler to build the kernels. threads.cpp runs them.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
// Blocks run one after another, so one copy serves each in turn.
#define __shared__ static

struct Index {
  unsigned x, y;
};
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
double emulated_shuffle(unsigned mask, double value, int lane_mask);

float fmaf(float, float, float), sqrtf(float), rintf(float), fabsf(float);
float copysignf(float, float), powf(float, float), nextafterf(float, float);
double fma(double, double, double), sqrt(double), rint(double), fabs(double);
double copysign(double, double), pow(double, double);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return emulated_shuffle(mask, value, lane_mask);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float __double2float_rz(double x) {
  const float nearest = x;
  return fabs(nearest) > fabs(x) ? nextafterf(nearest, 0) : nearest;
}
