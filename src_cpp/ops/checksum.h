// A hash of all of an array's bits, by which `backward` notices that a saved input has changed. It
// is a sum of one term for each piece and its place, so threads may add the terms in any order.
#pragma once

#include "base/view.h"

namespace dnnact {

class Checksum {
 public:
  explicit Checksum(const View& array);

  // The elements as they lie in memory, without repeated axes. It has at least two axes.
  const View& elements() const { return elements_; }
  // The term for how they make up the array, so that transposing it in place is a change too.
  uint64_t arrangement() const { return arrangement_; }

  bool is_long() const { return useful_threads() > 1; }
  // Of an array on the host.
  uint64_t compute() const;

 private:
  int64_t useful_threads() const;

  View elements_;
  uint64_t arrangement_ = 0;
};

}  // namespace dnnact
