// Chooses the instruction set, once, at import.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace dnnact::cpu {

// The sets that this processor runs, oldest first.
std::vector<std::string> supported_isas();
// Takes the newest supported set that is not newer than `cap`; an empty cap is none.
void choose_isa(const std::string& cap);
const char* isa_name();
const KernelSet& kernels_for(DType compute);

}  // namespace dnnact::cpu
