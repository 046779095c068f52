#include "program/offsets.h"

#include <algorithm>

#include "base/rounding.h"

namespace dnnact::program {
namespace {

// Buffers that lie a multiple of 4 KiB apart make loads wait for unrelated stores, so each large
// one is followed by a few spare cache lines.
int64_t room_for(int64_t bytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kPage = 4096;
  return round_up(std::max<int64_t>(bytes, 1), kLine) + (bytes >= kPage ? 13 * kLine : 0);
}

}  // namespace

int64_t Offsets::take(int64_t bytes) {
  bytes = room_for(bytes);
  const auto found = by_size_.lower_bound({bytes, 0});
  if (found == by_size_.end()) {
    end_ += bytes;
    peak_ = std::max(peak_, end_);
    return end_ - bytes;
  }
  const auto [size, offset] = *found;
  remove_gap(offset, size);
  if (size > bytes) add_gap(offset + bytes, size - bytes);
  return offset;
}

void Offsets::give_back(int64_t offset, int64_t bytes) {
  int64_t end = offset + room_for(bytes);
  if (const auto next = gaps_.find(end); next != gaps_.end()) {
    const int64_t size = next->second;
    remove_gap(end, size);
    end += size;
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    const auto [start, size] = *std::prev(next);
    if (start + size == offset) {
      remove_gap(start, size);
      offset = start;
    }
  }
  if (end == end_) {
    end_ = offset;
  } else {
    add_gap(offset, end - offset);
  }
}

void Offsets::add_gap(int64_t offset, int64_t bytes) {
  gaps_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
}

void Offsets::remove_gap(int64_t offset, int64_t bytes) {
  gaps_.erase(offset);
  by_size_.erase({bytes, offset});
}

}  // namespace dnnact::program
