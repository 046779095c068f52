// The process's locks. All are held across fork(), so a child finds each free and its data whole.
// No holder waits for the GIL, and only `compiler`'s takes another of them.
#pragma once

#include <mutex>

namespace dnnact {

struct Locks {
  std::mutex caches;
  std::mutex pool;
  std::mutex shared_code;  // the tables through which plans share it
  // Held while oneDNN creates a primitive, which takes its own locks, and while a packed weight
  // makes a copy.
  std::mutex compiler;
};

inline Locks& locks() {
  static Locks all;
  return all;
}

}  // namespace dnnact
