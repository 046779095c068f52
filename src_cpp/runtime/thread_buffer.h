// Memory that a thread keeps from call to call.
#pragma once

#include <cstdint>
#include <vector>

#include "base/rounding.h"

namespace dnnact {

// Each user has a thread_local one.
class ThreadBuffer {
 public:
  // Aligned to 64 bytes, and valid until the next call.
  char* take(int64_t bytes) {
    const auto needed = static_cast<size_t>(divide_up(bytes, sizeof(Line)));
    if (lines_.size() < needed) lines_ = std::vector<Line>(needed);
    return reinterpret_cast<char*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

}  // namespace dnnact
