// The process's locks. All are held across fork(), so a child finds each free and its data whole.
// No holder waits for the GIL, and only `compiler`'s takes another of them.
#pragma once

#include <mutex>

namespace dnnact {

struct Locks {
  std::mutex caches;
  std::mutex pool;
  std::mutex shared_code;  // the tables through which plans share it
  std::mutex compiler;     // held while oneDNN creates a primitive, which takes oneDNN's own locks
};

inline Locks& locks() {
  static Locks all;
  return all;
}

}  // namespace dnnact
