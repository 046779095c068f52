// What a cache keeps of programs: one executable for each program and set of shapes.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

namespace dnnact {

namespace program {
class Executable;
}

// Decoding has new shapes in each token, which must not push out those in use. So an executable is
// on trial until its second run, and those on trial leave first. Its cache holds the lock.
class Executables {
 public:
  using Pointer = std::shared_ptr<const program::Executable>;
  // The program's serial number, the backend, and the arguments' layouts.
  using Signature = std::vector<int64_t>;

  struct Entry {
    Signature signature;
    uint64_t hash;
    Pointer executable;
    size_t bytes;
    bool is_on_trial = true;
  };
  using Entries = std::list<Entry>;

  // Null if it has none.
  Pointer find(const Signature& signature, uint64_t hash);
  void add(Entry entry);
  // Into `evicted`, so that they can die after the lock is released.
  void shrink(size_t most_entries, size_t most_bytes, Entries& evicted);
  size_t bytes() const { return bytes_; }

 private:
  // Most recently used first.
  Entries on_trial_;
  Entries in_use_;
  std::unordered_multimap<uint64_t, Entries::iterator> index_;
  size_t bytes_ = 0;
  size_t bytes_on_trial_ = 0;
};

}  // namespace dnnact
