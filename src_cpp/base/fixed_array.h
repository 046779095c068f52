#pragma once

#include <memory>
#include <new>

namespace dnnact {

// A run of objects that never move, whose length is known only at run time. Usual lengths stay
// inline, and only the objects asked for are constructed.
template <class T, int kInline>
class FixedArray {
 public:
  explicit FixedArray(int count)
      : size_(count), data_(count > kInline ? new T[count] : reinterpret_cast<T*>(inline_)) {
    for (int i = 0; i < count && count <= kInline; ++i) new (data_ + i) T;
  }
  ~FixedArray() { size_ > kInline ? delete[] data_ : std::destroy(begin(), end()); }
  FixedArray(const FixedArray&) = delete;
  FixedArray& operator=(const FixedArray&) = delete;

  int size() const { return size_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](int i) const { return data_[i]; }

 private:
  const int size_;
  T* const data_;
  alignas(T) char inline_[kInline * sizeof(T)];
};

}  // namespace dnnact
