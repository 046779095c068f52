// Each way to add four products of bytes to every 32-bit lane. Sums wrap around, which is harmless
// since the true total fits. Assembly keeps the rest of this object free of newer instructions, and
// the sums in their registers.
#pragma once

#include "ops/quantized/simd/kernel_set.h"
#include "simd/registers.h"

namespace dnnact::quantized {
namespace {

using namespace simd;

using Words = int16_t __attribute__((vector_size(kRegisterBytes)));
using NaturalWords = uint16_t __attribute__((vector_size(kRegisterBytes)));

#if defined(__AVX2__)

constexpr uint8_t kOffset = 128;
constexpr int kStripRegisters = kRegisterBytes == 64 ? 4 : 2;

// vpmaddubsw, on rows whose Excess has been taken out.
struct PlainProducts {
  static constexpr int kRows = kRegisterBytes == 64 ? 6 : 5;
  static constexpr bool kSaturates = true;
  static constexpr const char* kName = kRegisterBytes == 64 ? "avx512" : "avx2";

  static DNNACT_FN void add(Bits& sum, Bits weights, Bits x) {
    Bits pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(weights), "v"(x), "v"(Words{} + 1));
  }
};

// Older toolchains cannot assemble AVX-VNNI.
#if DNNACT_REGISTER_BYTES == 64 || __GNUC__ >= 11 || __clang_major__ >= 12
#define DNNACT_HAS_DOT_PRODUCTS 1
struct DotProducts {
  static constexpr int kRows = 6;
  static constexpr bool kSaturates = false;
  static constexpr const char* kName = kRegisterBytes == 64 ? "avx512_vnni" : "avx_vnni";

  static DNNACT_FN void add(Bits& sum, Bits weights, Bits x) {
#if DNNACT_REGISTER_BYTES == 64
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
#endif
  }
};
#endif

#else

constexpr uint8_t kOffset = 0;

#if defined(__aarch64__)
constexpr int kStripRegisters = 4;

#define DNNACT_HAS_DOT_PRODUCTS 1
struct DotProducts {
  static constexpr int kRows = 6;
  static constexpr bool kSaturates = false;
  static constexpr const char* kName = "neon_dot";

  static DNNACT_FN void add(Bits& sum, Bits weights, Bits x) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(x));
  }
};
#else
constexpr int kStripRegisters = 2;
#endif

// In 16-bit lanes, which hold two products of values within ±127.
struct PlainProducts {
  static constexpr int kRows = 4;
  static constexpr bool kSaturates = false;
  static constexpr const char* kName = "portable";

  static DNNACT_FN void add(Bits& sum, Bits weights, Bits x) {
    const auto even = [](Bits bytes)
                          DNNACT_INLINE { return (Words)((NaturalWords)bytes << 8) >> 8; };
    const Words pairs = even(weights) * even(x) + ((Words)weights >> 8) * ((Words)x >> 8);
    sum += (Bits)(((Flags)((Bits)pairs << 16) >> 16) + ((Flags)pairs >> 16));
  }
};

#endif

[[maybe_unused]] void take_excess(int8_t* values, int64_t depth, Excess* excess) {
  for (int64_t k = 0; k < depth; k += kRegisterBytes) {
    const auto bytes = load<NaturalWords>(values + k);
    const Words pairs = ((Words)(bytes << 8) >> 8) + ((Words)bytes >> 8);
    const auto beyond = (Flags)((NaturalWords)(pairs + 128) > 256);
    for (unsigned lanes = lanes_set(beyond); lanes != 0; lanes &= lanes - 1) {
      const int64_t group = k / kGroup + __builtin_ctz(lanes);
      int8_t* own = values + group * kGroup;
      *excess++ = {static_cast<int32_t>(group), load<uint32_t>(own) & 0xff00ff00};
      own[1] = own[3] = 0;
    }
  }
  excess->group = Excess::kEnd;
}

}  // namespace
}  // namespace dnnact::quantized
