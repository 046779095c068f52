// Moves elements between strided memory and a dense buffer.
#pragma once

#include "base/small_vector.h"

namespace dnnact {

struct Run {
  int64_t size;
  int64_t stride;
};
using Runs = SmallVector<Run>;  // fastest first

void gather(const char* strided, const Runs& runs, char* dense, int64_t item_bytes);
void scatter(char* strided, const Runs& runs, const char* dense, int64_t item_bytes);
void swap_bytes(char* dense, int64_t count, int64_t item_bytes);

}  // namespace dnnact
