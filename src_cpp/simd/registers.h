// One hardware register, and every intrinsic that the kernels use. The compiler's flags choose the
// instruction set and DNNACT_LANE_BITS the compute type. All of it has internal linkage, so that
// no two instruction sets share a symbol.
#pragma once

#include <cstdint>

#include "math/value.h"

#if defined(__x86_64__)
// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 header.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "dnnact supports x86-64 and AArch64"
#endif

#define DNNACT_INLINE __attribute__((always_inline))  // for lambdas

#if defined(__AVX512F__)
#define DNNACT_REGISTER_BYTES 64
#define DNNACT_X86_WIDTH(name) _mm512_##name
#elif defined(__AVX2__)
#define DNNACT_REGISTER_BYTES 32
#define DNNACT_X86_WIDTH(name) _mm256_##name
#else
#define DNNACT_REGISTER_BYTES 16
#define DNNACT_X86_WIDTH(name) _mm_##name
#endif

#if DNNACT_LANE_BITS == 32
#define DNNACT_X86(name) DNNACT_X86_WIDTH(name##_ps)
#define DNNACT_NEON(name) name##_f32
#else
#define DNNACT_X86(name) DNNACT_X86_WIDTH(name##_pd)
#define DNNACT_NEON(name) name##_f64
#endif

namespace dnnact::simd {
namespace {

#if DNNACT_LANE_BITS == 32
using Real = float;
using Integer = int32_t;
using Natural = uint32_t;
constexpr int kFractionBits = 23;
#else
using Real = double;
using Integer = int64_t;
using Natural = uint64_t;
constexpr int kFractionBits = 52;
#endif

constexpr int64_t kRegisterBytes = DNNACT_REGISTER_BYTES;
constexpr int64_t kLanes = kRegisterBytes / sizeof(Real);
using Reg = Real __attribute__((vector_size(kRegisterBytes)));
using Flags = Integer __attribute__((vector_size(kRegisterBytes)));
using Bits = Natural __attribute__((vector_size(kRegisterBytes)));

// Subtracting zero, unlike adding it, keeps the sign of -0.
DNNACT_FN Reg broadcast(Real value) { return value - Reg{}; }

template <class Value = Reg>
DNNACT_FN Value load(const void* from) {
  Value value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
DNNACT_FN void store(void* to, Value value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Lays the usual path out straight: a cheap kernel is bound by the branches that it takes.
DNNACT_FN bool usually(bool condition) { return __builtin_expect(condition ? 1 : 0, 1) != 0; }
DNNACT_FN bool rarely(bool condition) { return !usually(!condition); }

// Whether prefetching pays in a loop that also writes, on data that the last-level cache holds. It
// gains 5 to 20% on Zen 3, whose hardware stops at each 4 KiB page, and loses as much on Zen 4.
constexpr bool kPrefetchesCached = kRegisterBytes != 64;

template <int64_t kBytes>
DNNACT_FN void prefetch(const char* from) {
  __builtin_prefetch(from);
  if constexpr (kBytes > 64) prefetch<kBytes - 64>(from + 64);
}

#if defined(__x86_64__)

// These two return x when either argument is NaN.
DNNACT_FN Reg larger(Reg x, Reg bound) { return DNNACT_X86(max)(bound, x); }
DNNACT_FN Reg smaller(Reg x, Reg bound) { return DNNACT_X86(min)(bound, x); }
DNNACT_FN Reg root_of(Reg x) { return DNNACT_X86(sqrt)(x); }
DNNACT_FN void stream(void* to, Reg value) { DNNACT_X86(stream)(static_cast<Real*>(to), value); }

#if defined(__AVX2__)
constexpr bool kHasFma = true;
DNNACT_FN Reg multiply_add(Reg a, Reg b, Reg c) { return DNNACT_X86(fmadd)(a, b, c); }
#else
constexpr bool kHasFma = false;
DNNACT_FN Reg multiply_add(Reg a, Reg b, Reg c) { return a * b + c; }
#endif

#if defined(__AVX512F__)
DNNACT_FN Reg round_to_even(Reg x) { return DNNACT_X86(roundscale)(x, _MM_FROUND_NO_EXC); }
DNNACT_FN bool any_set(Flags f) { return _mm512_test_epi32_mask((__m512i)f, (__m512i)f) != 0; }
#else
DNNACT_FN bool any_set(Flags f) { return DNNACT_X86(movemask)((Reg)f) != 0; }
#if defined(__AVX2__)
DNNACT_FN Reg round_to_even(Reg x) { return DNNACT_X86(round)(x, _MM_FROUND_NO_EXC); }
#else
DNNACT_FN Reg round_to_even(Reg x) {
  const Bits sign = (Bits)x & (Bits)broadcast(-0.0);
  const Reg size = (Reg)((Bits)x ^ sign);
  const Reg integral = broadcast(Integer{1} << kFractionBits);
  return size < integral ? (Reg)((Bits)(size + integral - integral) | sign) : x;
}
#endif
#endif

#else

constexpr bool kHasFma = true;
DNNACT_FN Reg larger(Reg x, Reg bound) { return DNNACT_NEON(vmaxq)(x, bound); }
DNNACT_FN Reg smaller(Reg x, Reg bound) { return DNNACT_NEON(vminq)(x, bound); }
DNNACT_FN Reg root_of(Reg x) { return DNNACT_NEON(vsqrtq)(x); }
DNNACT_FN void stream(void* to, Reg value) { store(to, value); }
DNNACT_FN Reg multiply_add(Reg a, Reg b, Reg c) { return DNNACT_NEON(vfmaq)(c, a, b); }
DNNACT_FN Reg round_to_even(Reg x) { return DNNACT_NEON(vrndnq)(x); }
DNNACT_FN bool any_set(Flags f) { return vmaxvq_u32((uint32x4_t)f) != 0; }

#endif

// The first `count` lanes, and no other memory. The other lanes read as zeros.
#if defined(__AVX512F__)
DNNACT_FN Reg load_first(const char* from, int64_t count) {
  return DNNACT_X86(maskz_loadu)((1U << count) - 1, from);
}
DNNACT_FN void store_first(char* to, Reg value, int64_t count) {
  DNNACT_X86(mask_storeu)(to, (1U << count) - 1, value);
}
#elif defined(__AVX2__)
DNNACT_FN __m256i first_lanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count) * (DNNACT_LANE_BITS / 32)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
DNNACT_FN Reg load_first(const char* from, int64_t count) {
  if (usually(count == kLanes)) return load(from);
  return DNNACT_X86(maskload)(reinterpret_cast<const Real*>(from), first_lanes(count));
}
DNNACT_FN void store_first(char* to, Reg value, int64_t count) {
  if (usually(count == kLanes)) return store(to, value);
  DNNACT_X86(maskstore)(reinterpret_cast<Real*>(to), first_lanes(count), value);
}
#else
DNNACT_FN Reg load_first(const char* from, int64_t count) {
  if (usually(count == kLanes)) return load(from);
  Reg value{};
  for (int lane = 0; lane < kLanes - 1; ++lane)
    value[lane] = lane < count ? load<Real>(from + lane * sizeof(Real)) : 0;
  return value;
}
DNNACT_FN void store_first(char* to, Reg value, int64_t count) {
  if (usually(count == kLanes)) return store(to, value);
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) store<Real>(to + lane * sizeof(Real), value[lane]);
  }
}
#endif

#if DNNACT_LANE_BITS == 32

using Halves = uint16_t __attribute__((vector_size(kRegisterBytes / 2)));

// Between 16-bit lanes and the upper halves of 32-bit lanes.
#if DNNACT_REGISTER_BYTES == 32
DNNACT_FN Bits to_upper_halves(Halves h) {
  // The broadcast folds into the load, which leaves one instruction.
  const Bits sources = Bits{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
  return (Bits)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)h), (__m256i)sources);
}
// Rounds two registers at once, on 16-bit lanes. Saturation keeps every quiet NaN a NaN.
DNNACT_FN Reg to_bfloat16_pair(Reg a, Reg b) {
  const __m256i split = _mm256_set_epi64x(0x0d0c090805040100, 0x0f0e0b0a07060302,
                                          0x0d0c090805040100, 0x0f0e0b0a07060302);
  const __m256i first = _mm256_shuffle_epi8((__m256i)a, split);
  const __m256i second = _mm256_shuffle_epi8((__m256i)b, split);
  const __m256i upper = _mm256_unpacklo_epi64(first, second);
  const __m256i almost_half = (upper & _mm256_set1_epi16(1)) | _mm256_set1_epi16(0x7ffe);
  const __m256i sum = _mm256_avg_epu16(_mm256_unpackhi_epi64(first, second), almost_half);
  const __m256i rounded = _mm256_adds_epi16(upper, _mm256_srli_epi16(sum, 15));
  return (Reg)_mm256_permute4x64_epi64(_mm256_max_epu16(rounded, upper), 0xd8);
}
DNNACT_FN Halves to_bfloat16(Reg x) {
  return (Halves)_mm256_castsi256_si128((__m256i)to_bfloat16_pair(x, x));
}
DNNACT_FN void stream(void* to, Halves h) {
  _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)h);
}
#else
#if DNNACT_REGISTER_BYTES == 64
// GCC would convert each half of the register on its own.
DNNACT_FN Bits to_upper_halves(Halves h) { return (Bits)_mm512_cvtepu16_epi32((__m256i)h) << 16; }
DNNACT_FN Halves upper_halves(Bits bits) {
  return (Halves)_mm512_cvtepi32_epi16((__m512i)(bits >> 16));
}
DNNACT_FN void stream(void* to, Halves h) {
  _mm256_stream_si256(static_cast<__m256i*>(to), (__m256i)h);
}
#else
DNNACT_FN Bits to_upper_halves(Halves h) { return __builtin_convertvector(h, Bits) << 16; }
DNNACT_FN Halves upper_halves(Bits bits) { return __builtin_convertvector(bits >> 16, Halves); }
DNNACT_FN void stream(void* to, Halves h) { store(to, h); }
#endif
DNNACT_FN Halves to_bfloat16(Reg x) {
  const Bits bits = (Bits)x;
  return upper_halves(x == x ? bits + 0x7fff + ((bits >> 16) & 1) : ~Bits{});
}
#endif

// `to_bytes` takes values within ±127. `lanes_set` has a bit for each lane that is not zero.
#if defined(__x86_64__)
DNNACT_FN Flags nearest_integers(Reg x) { return (Flags)DNNACT_X86_WIDTH(cvtps_epi32)(x); }
DNNACT_FN Flags to_bytes(const Flags (&x)[4]) {
  using Raw = decltype(DNNACT_X86_WIDTH(cvtps_epi32)(Reg{}));
  const Raw bytes =
      DNNACT_X86_WIDTH(packs_epi16)(DNNACT_X86_WIDTH(packs_epi32)((Raw)x[0], (Raw)x[1]),
                                    DNNACT_X86_WIDTH(packs_epi32)((Raw)x[2], (Raw)x[3]));
  // Packing interleaves the four within each 16 bytes.
#if defined(__AVX512F__)
  return (Flags)_mm512_permutexvar_epi32(
      (Raw)Flags{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, bytes);
#elif defined(__AVX2__)
  return (Flags)_mm256_permutevar8x32_epi32(bytes, (Raw)Flags{0, 4, 1, 5, 2, 6, 3, 7});
#else
  return (Flags)bytes;
#endif
}
#if defined(__AVX512F__)
DNNACT_FN unsigned lanes_set(Flags f) { return _mm512_test_epi32_mask((__m512i)f, (__m512i)f); }
#else
DNNACT_FN unsigned lanes_set(Flags f) { return DNNACT_X86(movemask)((Reg)(f != 0)); }
#endif
#else
DNNACT_FN Flags nearest_integers(Reg x) { return vcvtnq_s32_f32(x); }
DNNACT_FN Flags to_bytes(const Flags (&x)[4]) {
  return (Flags)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)x[0], (int16x8_t)x[1]),
                          (int8x16_t)vuzp1q_s16((int16x8_t)x[2], (int16x8_t)x[3]));
}
DNNACT_FN unsigned lanes_set(Flags f) { return vaddvq_s32((f != 0) & Flags{1, 2, 4, 8}); }
#endif

DNNACT_FN Reg from_bfloat16(Halves h) { return (Reg)to_upper_halves(h); }

#if defined(__AVX512F__)
DNNACT_FN Reg from_float16(Halves h) { return _mm512_cvtph_ps((__m256i)h); }
DNNACT_FN Halves to_float16(Reg x) { return (Halves)_mm512_cvtps_ph(x, 0); }
#elif defined(__AVX2__)
DNNACT_FN Reg from_float16(Halves h) { return _mm256_cvtph_ps((__m128i)h); }
DNNACT_FN Halves to_float16(Reg x) { return (Halves)_mm256_cvtps_ph(x, 0); }
#elif defined(__aarch64__)
DNNACT_FN Reg from_float16(Halves h) { return vcvt_f32_f16((float16x4_t)h); }
DNNACT_FN Halves to_float16(Reg x) { return (Halves)vcvt_f16_f32(x); }
#else
// No step makes a subnormal float32, so flushing changes nothing.
constexpr Natural kRebias = (127 - 15) << 23;
DNNACT_FN Reg from_float16(Halves h) {
  const Bits upper = to_upper_halves(h);
  const Flags size = (Flags)((upper << 1) >> 4);
  const Bits normal = (Bits)size + kRebias + ((Bits)(size >= (31 << 23)) & kRebias);
  const Reg subnormal = (Reg)(normal + (1 << 23)) - 0x1p-14F;
  return (Reg)((size < (1 << 23) ? (Bits)subnormal : normal) | (upper & 0x80000000));
}
DNNACT_FN Halves to_float16(Reg x) {
  const Bits size = (Bits)smaller((Reg)((Bits)x & 0x7fffffff), broadcast(65536));
  const Bits normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
  const Bits subnormal = (Bits)((Reg)size + 0.5F) - (Bits)broadcast(0.5);
  const Bits half = ((Reg)size < 0x1p-14F ? subnormal : normal) | (Bits)(x != x);
  return upper_halves((half << 16) | ((Bits)x & 0x80000000));
}
#endif

#endif

}  // namespace
}  // namespace dnnact::simd
