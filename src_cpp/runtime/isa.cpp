#include "runtime/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>

#include "base/errors.h"
#include "runtime/os/os.h"

namespace dnnact {
namespace {

struct Candidate {
  const char* name;
  bool (*runs_here)();
  bool (*has_dot_products)();
};

struct Cap {
  const char* name;
  Isa isa;
  bool allows_dot_products;
};

#ifdef __x86_64__
// Every processor with AVX2 and FMA has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
// Older compilers have no name for it.
bool has_avx_vnni() {
  unsigned words[4] = {};
  return __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]) != 0 &&
         (words[0] & 1U << 4) != 0;
}
// In the order of Isa.
constexpr Candidate kCandidates[] = {
    {"sse2", [] { return true; }, [] { return false; }},
    {"avx2", has_avx2, has_avx_vnni},
    {"avx512", has_avx512, []() -> bool { return __builtin_cpu_supports("avx512vnni"); }}};
constexpr Cap kCaps[] = {{"sse2", Isa::kBaseline, false},
                         {"avx2", Isa::kAvx2, false},
                         {"avx_vnni", Isa::kAvx2, true},
                         {"avx512_novnni", Isa::kAvx512, false},
                         {"avx512", Isa::kAvx512, true}};
#else
constexpr Candidate kCandidates[] = {{"neon", [] { return true; }, os::has_arm_dot_products}};
constexpr Cap kCaps[] = {{"neon_nodot", Isa::kBaseline, false}, {"neon", Isa::kBaseline, true}};
#endif

const Cap& cap_named(const std::string& given) {
  if (given.empty()) return std::end(kCaps)[-1];
  std::string known;
  for (const Cap& cap : kCaps) {
    std::string name = cap.name;
    (known += known.empty() ? "" : ", ") += name;
    name.erase(std::remove(name.begin(), name.end(), '_'), name.end());
    if (name == given) return cap;
  }
  refuse(Fault::kValue, "expected one of ", known);
}

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Candidate& candidate : kCandidates) {
    if (candidate.runs_here()) names.emplace_back(candidate.name);
  }
  return names;
}

void choose_isa(const std::string& cap) {
  const Cap& most = cap_named(cap);
  int best = static_cast<int>(most.isa);
  while (!kCandidates[best].runs_here()) --best;
  chosen_isa = static_cast<Isa>(best);
  has_dot_products = most.allows_dot_products && kCandidates[best].has_dot_products();
}

const char* isa_name() { return kCandidates[static_cast<int>(chosen_isa)].name; }

}  // namespace dnnact
