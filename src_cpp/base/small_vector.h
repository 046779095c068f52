#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>

namespace dnnact {

constexpr int kMaxRank = 64;

// A short list, such as one item per axis. Usual lengths stay inline, so a cache hit allocates
// nothing.
template <class T, int kInline = 6>
class SmallVector {
 public:
  SmallVector() {}  // NOLINT(modernize-use-equals-default): must not zero the storage
  SmallVector(int count, const T& value) { assign(count, value); }
  SmallVector(std::initializer_list<T> items) { assign(items.begin(), items.end()); }
  SmallVector(const SmallVector& other) { *this = other; }
  ~SmallVector() = default;
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) assign(other.begin(), other.end());
    return *this;
  }

  template <class Source>
  void assign(const Source* first, const Source* last) {
    size_ = 0;
    for (; first != last; ++first) push_back(*first);
  }
  void assign(int count, const T& value) {
    size_ = 0;
    for (int i = 0; i < count; ++i) push_back(value);
  }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): it may be an item that `grow` moves
  void push_back(T value) {
    if (size_ == capacity_) grow();
    data_[size_++] = value;
  }
  void clear() { size_ = 0; }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](int i) { return data_[i]; }
  const T& operator[](int i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (data_[i] != other.data_[i]) return false;
    }
    return true;
  }
  bool operator!=(const SmallVector& other) const { return !(*this == other); }

 private:
  __attribute__((noinline)) void grow() {
    auto larger = std::make_unique<T[]>(capacity_ *= 2);
    std::copy(begin(), end(), larger.get());
    heap_ = std::move(larger);
    data_ = heap_.get();
  }

  T inline_[kInline];
  T* data_ = inline_;
  int size_ = 0;
  int capacity_ = kInline;
  std::unique_ptr<T[]> heap_;
};

using Dims = SmallVector<int64_t>;

}  // namespace dnnact
