// Chooses the instruction set, once, at import.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dnnact {

// Oldest first. The baseline is SSE2 or NEON.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

// The sets that this processor runs, oldest first.
std::vector<std::string> supported_isas();
// Takes the newest supported set that is not newer than `cap`; an empty cap is none.
void choose_isa(const std::string& cap);
const char* isa_name();

inline Isa chosen_isa = Isa::kBaseline;

}  // namespace dnnact
