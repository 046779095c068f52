#include "ops/elementwise/cpu/streaming.h"

#include <algorithm>

#include "runtime/cache_sizes.h"

namespace dnnact::elementwise {
namespace {

int64_t bytes_of(const Job& job, int slot) {
  const Operand& operand = job.operands[slot];
  if (operand.source != Operand::Source::kMemory) return 0;
  return job.distinct_count(slot) * size_of(operand.dtype);
}

int64_t bytes_moved(const Job& job) {
  int64_t bytes = 0;
  for (int slot = 0; slot < kSlotCount; ++slot) bytes += bytes_of(job, slot);
  return bytes;
}

template <class Test>
bool any_input(const Job& job, const Test& test) {
  return std::any_of(job.operands, job.operands + kOutX,
                     [&](const Operand& input) { return input.present() && test(input.data); });
}

// A load waits for an earlier store whose address has the same low 12 bits. With two streaming
// stores in its way, a kernel takes up to eight times as long on AMD's Zen 3.
bool trails(const char* input, const char* output) {
  const uintptr_t lag =
      (reinterpret_cast<uintptr_t>(output) - reinterpret_cast<uintptr_t>(input)) % 4096;
  return lag > 0 && lag <= 640;
}

}  // namespace

// Results are streamed until the rest of the job fits the last-level cache.
Streamed choose_streamed(const Job& job) {
  Streamed streamed{};
  int64_t cached = bytes_moved(job);
  for (const int slot : {kOutX, kOutY}) {
    const char* output = job.operands[slot].data;
    if (cached <= last_level_bytes() || !job.operands[slot].present() || job.is_summed(slot))
      continue;
    // In place, the line has just been read and is in the cache anyway.
    if (any_input(job, [&](const char* input) { return input == output; })) continue;
    const auto stalls = [&](const char* input) {
      return trails(input, output) && trails(input, job.operands[kOutX].data);
    };
    streamed[slot] = !streamed[kOutX] || !any_input(job, stalls);
    cached -= bytes_of(job, slot);
  }
  return streamed;
}

}  // namespace dnnact::elementwise
