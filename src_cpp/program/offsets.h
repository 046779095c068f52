// Gives buffers their places in one arena, in the order in which they are needed.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace dnnact::program {

class Offsets {
 public:
  // The smallest gap that will do, or else the end. Each offset begins a cache line.
  int64_t take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);
  int64_t peak() const { return peak_; }

 private:
  void add_gap(int64_t offset, int64_t bytes);
  void remove_gap(int64_t offset, int64_t bytes);

  std::map<int64_t, int64_t> gaps_;                // the bytes, by the offset
  std::set<std::pair<int64_t, int64_t>> by_size_;  // the bytes, and the offset
  int64_t end_ = 0;
  int64_t peak_ = 0;
};

}  // namespace dnnact::program
