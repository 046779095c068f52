#include "cpu/isa.h"

#include <algorithm>

#include "core/errors.h"

namespace dnnact::cpu {

// Defined by simd/kernels.cpp.
extern const KernelSet kernels_baseline_32, kernels_baseline_64;
extern const KernelSet kernels_avx2_32, kernels_avx2_64;
extern const KernelSet kernels_avx512_32, kernels_avx512_64;

namespace {

struct Isa {
  const char* name;
  bool (*runs_here)();
  const KernelSet* single;
  const KernelSet* twice;
};

#ifdef __x86_64__
// Every processor with AVX2 and FMA has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
constexpr Isa kIsas[] = {{"sse2", [] { return true; }, &kernels_baseline_32, &kernels_baseline_64},
                         {"avx2", has_avx2, &kernels_avx2_32, &kernels_avx2_64},
                         {"avx512", has_avx512, &kernels_avx512_32, &kernels_avx512_64}};
#else
constexpr Isa kIsas[] = {{"neon", [] { return true; }, &kernels_baseline_32, &kernels_baseline_64}};
#endif

const Isa* chosen = kIsas;

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : kIsas) {
    if (isa.runs_here()) names.emplace_back(isa.name);
  }
  return names;
}

void choose_isa(const std::string& cap) {
  const Isa* best = kIsas;
  std::string known;
  for (const Isa& isa : kIsas) {
    if (isa.runs_here()) best = &isa;
    if (cap == isa.name || (cap.empty() && &isa == std::end(kIsas) - 1)) {
      chosen = best;
      return;
    }
    (known += known.empty() ? "" : ", ") += isa.name;
  }
  refuse(Fault::kValue, "expected one of ", known);
}

const char* isa_name() { return chosen->name; }

const KernelSet& kernels_for(DType compute) {
  return compute == DType::kFloat64 ? *chosen->twice : *chosen->single;
}

}  // namespace dnnact::cpu
