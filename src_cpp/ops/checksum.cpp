#include "ops/checksum.h"

#include <cstring>

#include "base/rounding.h"
#include "base/strided.h"
#include "runtime/team.h"

namespace dnnact {
namespace {

// About 20 microseconds' worth.
constexpr int64_t kBytesPerTask = 512 << 10;
// A piece that has been gathered stays in the first-level cache.
constexpr int64_t kPieceBytes = 16 << 10;
constexpr int kLanes = 4;
constexpr int64_t kBlockBytes = 2 * sizeof(uint64_t) * kLanes;
// Odd and without a pattern: the fractions of the golden ratio and of the square root of 3.
constexpr uint64_t kKey = 0x9e3779b97f4a7c15;
constexpr uint64_t kSeedFactor = 0xbb67ae8584caa73b;

// Every bit of a factor reaches the result through one half of the product or the other. So even
// two flipped signs do not cancel, as they would in a product of 64 bits.
uint64_t fold(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

uint64_t word_at(const char* data, int64_t index) {
  uint64_t word = 0;
  std::memcpy(&word, data + index * sizeof word, sizeof word);
  return word;
}

// Each lane is a chain that takes two words at a step, as in wyhash, and starts from its place.
// Inlined, its lanes would not stay in registers.
__attribute__((noinline)) uint64_t hash_piece(const char* data, int64_t bytes, uint64_t piece) {
  uint64_t lanes[kLanes];
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; ++i) lanes[i] = (piece * kLanes + i + 1) * kSeedFactor;
  const auto step = [&lanes](const char* block) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kLanes; ++i)
      lanes[i] = fold(word_at(block, 2 * i) ^ kKey, word_at(block, 2 * i + 1) ^ lanes[i]);
  };
  const char* end = data + bytes / kBlockBytes * kBlockBytes;
  for (; data != end; data += kBlockBytes) step(data);
  if (bytes % kBlockBytes != 0) {
    char padded[kBlockBytes] = {};
    std::memcpy(padded, data, bytes % kBlockBytes);
    step(padded);
  }
  return lanes[0] + lanes[1] + lanes[2] + lanes[3];
}

}  // namespace

Checksum::Checksum(const View& array) : elements_(array) {
  const auto note = [this](uint64_t word) { arrangement_ = fold(arrangement_ + word, kKey); };
  note(array.byte_swapped ? 2 : 1);
  Dims order;
  find_memory_order(array, order);
  for (const int64_t axis : order) note(axis);

  elements_.shape.clear();
  elements_.strides.clear();
  for (const int64_t axis : complete_order(array.shape, order)) {
    const int64_t size = array.shape[static_cast<int>(axis)];
    const int64_t stride = array.strides[static_cast<int>(axis)];
    if (size > 1 && stride == 0) {
      note(kMaxRank + axis);
    } else {
      elements_.shape.push_back(size);
      elements_.strides.push_back(stride);
    }
  }
  if (merge_axes({&elements_}, elements_.shape.size()) == 1) {
    elements_.shape = {1, elements_.shape[0]};
    elements_.strides = {0, elements_.strides[0]};
  }
}

int64_t Checksum::useful_threads() const {
  return element_count(elements_.shape) * size_of(elements_.dtype) / kBytesPerTask;
}

uint64_t Checksum::compute() const {
  const int64_t count = element_count(elements_.shape);
  if (count == 0) return arrangement_;
  const int outer_rank = elements_.shape.size() - 2;
  const Run rows{elements_.shape[outer_rank], elements_.strides[outer_rank]};
  const Run columns{elements_.shape.back(), elements_.strides.back()};
  const int64_t item = size_of(elements_.dtype);
  // A piece is part of a long row, or several short ones.
  const int64_t width = std::min(columns.size, kPieceBytes / item);
  const int64_t height = kPieceBytes / item / width;
  const int64_t across = divide_up(columns.size, width);
  const int64_t down = divide_up(rows.size, height);
  const int64_t pieces = count / (rows.size * columns.size) * down * across;

  std::atomic<uint64_t> total{arrangement_};
  Team(useful_threads()).share(pieces, [&](Team::Member& member) {
    alignas(64) char gathered[kPieceBytes];
    uint64_t sum = 0;
    member.for_each([&](int64_t piece) {
      const int64_t column = piece % across * width;
      const int64_t row = piece / across % down * height;
      const Runs runs{{std::min(width, columns.size - column), columns.stride},
                      {std::min(height, rows.size - row), rows.stride}};
      const char* data = elements_.data + offset_of(elements_, outer_rank, piece / across / down) +
                         row * rows.stride + column * columns.stride;
      if (runs[1].size > 1 || columns.stride != item) {
        gather(data, runs, gathered, item);
        data = gathered;
      }
      sum += hash_piece(data, runs[0].size * runs[1].size * item, piece);
    });
    total += sum;
  });
  return total;
}

}  // namespace dnnact
