// The sizes of the processor's caches, from which block sizes follow. On `simd` they decide only
// speed, and never a result's bits.
#pragma once

#include <cstdint>

namespace dnnact {

// A core's own, and the one that cores share.
int64_t second_level_bytes();
int64_t last_level_bytes();

// Keeps them within the range in which the block sizes have been tried. 0 stands for unknown.
void set_cache_sizes(int64_t second_level, int64_t last_level);

}  // namespace dnnact
