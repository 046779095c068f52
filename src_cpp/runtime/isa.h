// Chooses the instruction set, once, at import.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dnnact {

// Oldest first. The baseline is SSE2 or NEON.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

// What oneDNN may use of a processor. Planners are given it, so tests can plan for any.
struct Features {
  bool bfloat16 = false;  // products of them
  bool int8 = false;      // products that do not saturate: VNNI or AMX
  bool amx = false;
};

// The sets that this processor runs, oldest first.
std::vector<std::string> supported_isas();
// Takes the newest supported set that is not newer than `cap`; an empty cap is none. It is spelt
// without underscores.
void choose_isa(const std::string& cap);
const char* isa_name();

inline Isa chosen_isa = Isa::kBaseline;
// Whether that set's dot product of bytes may be used: VNNI, or Arm's sdot.
inline bool has_dot_products = false;

}  // namespace dnnact

// A family's `const Set& kernels_for(DType compute)`, over the sets that its kernels.cpp defines.
#ifdef __x86_64__
#define DNNACT_NEWER_SETS \
  {&kernels_avx2_32, &kernels_avx2_64}, { &kernels_avx512_32, &kernels_avx512_64 }
#else
#define DNNACT_NEWER_SETS
#endif
#define DNNACT_DEFINE_KERNELS_FOR(Set)                                                         \
  extern const Set kernels_baseline_32, kernels_baseline_64, kernels_avx2_32, kernels_avx2_64, \
      kernels_avx512_32, kernels_avx512_64;                                                    \
  const Set& kernels_for(DType compute) {                                                      \
    static constexpr const Set* kSets[][2] = {{&kernels_baseline_32, &kernels_baseline_64},    \
                                              DNNACT_NEWER_SETS};                              \
    return *kSets[static_cast<int>(chosen_isa)][compute == DType::kFloat64 ? 1 : 0];           \
  }
