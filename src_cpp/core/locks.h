// The process's locks. All are held across fork(), so a child finds each free and its data whole.
// No holder takes another of them or waits for the GIL.
#pragma once

#include <mutex>

namespace dnnact {

struct Locks {
  std::mutex caches;
  std::mutex pool;
  std::mutex primitives;  // held while oneDNN creates one, since that takes oneDNN's own locks
};

Locks& locks();

}  // namespace dnnact
