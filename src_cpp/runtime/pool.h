// The process's pool of result buffers. It owns only idle memory. Safe from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace dnnact::pool {

// Below this, malloc is quicker and never returns pages to the system anyway.
constexpr size_t kSmallestPooled = size_t{32} << 10;

// Memory aligned to 64 bytes, which goes back to the pool when this dies.
class Buffer {
 public:
  // A lasting buffer has its exact size, is counted apart, and goes back to the system.
  enum Life : uint8_t { kPooled, kLasting };

  explicit Buffer(size_t bytes, Life life = kPooled);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  char* data() const { return data_; }
  size_t capacity() const { return capacity_; }

 private:
  size_t capacity_;
  Life life_;
  bool pooled_;
  char* data_;
};

// A buffer that is only taken if it is needed.
class Scratch {
 public:
  // Valid until the next call.
  char* take(size_t bytes) {
    return (buffer_ && buffer_->capacity() >= bytes ? *buffer_ : buffer_.emplace(bytes)).data();
  }

 private:
  std::optional<Buffer> buffer_;
};

struct Counters {
  uint64_t hits = 0;
  uint64_t misses = 0;
  size_t idle_bytes = 0;
  size_t limit = 0;
  size_t limit_needed = 0;  // to have kept every buffer
  size_t lasting_bytes = 0;
  uint64_t clears = 0;
};

Counters counters();
void set_limit(size_t bytes);
// Frees the idle buffers and resets the counters.
void clear();
// A buffer goes back to the system after between one and two such periods of lying idle.
void set_sweep_period(double seconds);

// Ends the thread that sweeps, since Python warns of a fork in a process with several.
void before_fork();
void in_forked_child();

}  // namespace dnnact::pool
