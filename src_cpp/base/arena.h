#pragma once

#include <memory>
#include <vector>

namespace dnnact {

// Objects that never move, and die together. They lie in a few large blocks, since a malloc for
// each would take longer than most of them are used.
template <class T>
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    for (const Block& block : blocks_) {
      std::destroy_n(block.items, block.count);
      std::allocator<T>().deallocate(block.items, block.capacity);
    }
  }

  template <class... Arguments>
  T& add(Arguments&&... arguments) {
    if (blocks_.empty() || blocks_.back().count == blocks_.back().capacity) grow();
    Block& block = blocks_.back();
    T* item = new (block.items + block.count) T(std::forward<Arguments>(arguments)...);
    ++block.count;
    return *item;
  }

  // In the order in which they were added.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Block& block : blocks_) {
      for (size_t i = 0; i < block.count; ++i) visit(block.items[i]);
    }
  }

 private:
  struct Block {
    T* items;
    size_t capacity;
    size_t count;
  };

  // Blocks stay below the size at which malloc maps pages of its own.
  void grow() {
    constexpr size_t kFirstBytes = 4 << 10;
    constexpr size_t kMostBytes = 64 << 10;
    const size_t capacity = 1 + (blocks_.empty() ? kFirstBytes : kMostBytes) / sizeof(T);
    if (blocks_.size() == blocks_.capacity()) blocks_.reserve(2 * blocks_.size() + 1);
    blocks_.push_back({std::allocator<T>().allocate(capacity), capacity, 0});
  }

  std::vector<Block> blocks_;
};

}  // namespace dnnact
