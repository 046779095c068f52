#include "runtime/cache_sizes.h"

#include <algorithm>
#include <atomic>

namespace dnnact {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kUsualSecond = kMiB;
constexpr int64_t kUsualLast = 32 * kMiB;

std::atomic<int64_t> second{kUsualSecond};
std::atomic<int64_t> last{kUsualLast};

}  // namespace

int64_t second_level_bytes() { return second.load(std::memory_order_relaxed); }

int64_t last_level_bytes() { return last.load(std::memory_order_relaxed); }

void set_cache_sizes(int64_t second_level, int64_t last_level) {
  second = second_level > 0 ? std::clamp(second_level, kMiB / 2, 2 * kMiB) : kUsualSecond;
  // A larger one is shared by so many cores that a call cannot count on more.
  last = last_level > 0 ? std::clamp(last_level, 8 * kMiB, 64 * kMiB) : kUsualLast;
}

}  // namespace dnnact
