// Asking the system before a library that cannot take no for an answer does.
#pragma once

#include <sys/mman.h>

#include <cstddef>

namespace dnnact {

// Whether the process's limits leave this much memory.
inline bool has_room_for(size_t bytes) {
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

// Whether written memory may be made executable, as a JIT compiler needs.
inline bool may_generate_code() {
  void* probe = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) return true;  // which says nothing about execution
  const bool allowed = mprotect(probe, 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
  munmap(probe, 1);
  return allowed;
}

}  // namespace dnnact
