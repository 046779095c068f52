#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace dnnact {

// Sets the mode that the formulas assume (round to nearest, no traps, subnormals flushed or not),
// whatever the caller's, and puts the caller's back.
class FloatMode {
 public:
  explicit FloatMode(bool flush) : callers_(read()) {
    const uint64_t wanted = kStandard | (flush ? kFlush : 0) | (callers_ & kStickyFlags);
    if (wanted != callers_) write(wanted);
  }
  ~FloatMode() {
    if (read() != callers_) write(callers_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t kStandard = 0x1f80;
  static constexpr uint64_t kFlush = 0x8040;
  static constexpr uint64_t kStickyFlags = 0x3f;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr uint64_t kStandard = 0;
  static constexpr uint64_t kFlush = uint64_t{1} << 24;
  static constexpr uint64_t kStickyFlags = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  uint64_t callers_;
};

// Makes streaming stores visible to other threads.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace dnnact
