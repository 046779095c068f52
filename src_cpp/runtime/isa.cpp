#include "runtime/isa.h"

#include "base/errors.h"

namespace dnnact {
namespace {

struct Candidate {
  Isa isa;
  const char* name;
  bool (*runs_here)();
};

#ifdef __x86_64__
// Every processor with AVX2 and FMA has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
constexpr Candidate kCandidates[] = {{Isa::kBaseline, "sse2", [] { return true; }},
                                     {Isa::kAvx2, "avx2", has_avx2},
                                     {Isa::kAvx512, "avx512", has_avx512}};
#else
constexpr Candidate kCandidates[] = {{Isa::kBaseline, "neon", [] { return true; }}};
#endif

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Candidate& candidate : kCandidates) {
    if (candidate.runs_here()) names.emplace_back(candidate.name);
  }
  return names;
}

void choose_isa(const std::string& cap) {
  Isa best = Isa::kBaseline;
  std::string known;
  for (const Candidate& candidate : kCandidates) {
    if (candidate.runs_here()) best = candidate.isa;
    if (cap == candidate.name || (cap.empty() && &candidate == std::end(kCandidates) - 1)) {
      chosen_isa = best;
      return;
    }
    (known += known.empty() ? "" : ", ") += candidate.name;
  }
  refuse(Fault::kValue, "expected one of ", known);
}

const char* isa_name() { return kCandidates[static_cast<int>(chosen_isa)].name; }

}  // namespace dnnact
