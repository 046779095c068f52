#include "cache/executables.h"

namespace dnnact {

Executables::Pointer Executables::find(const Signature& signature, uint64_t hash) {
  for (auto it = index_.find(hash); it != index_.end() && it->first == hash; ++it) {
    Entry& entry = *it->second;
    if (entry.signature != signature) continue;
    in_use_.splice(in_use_.begin(), entry.is_on_trial ? on_trial_ : in_use_, it->second);
    if (entry.is_on_trial) bytes_on_trial_ -= entry.bytes;
    entry.is_on_trial = false;
    return entry.executable;
  }
  return nullptr;
}

void Executables::add(Entry entry) {
  Entries fresh;
  fresh.push_back(std::move(entry));
  index_.emplace(fresh.front().hash, fresh.begin());
  bytes_ += fresh.front().bytes;
  bytes_on_trial_ += fresh.front().bytes;
  on_trial_.splice(on_trial_.begin(), fresh);
}

void Executables::shrink(size_t most_entries, size_t most_bytes, Entries& evicted) {
  // A quarter is kept for trials, or no new shape could ever prove itself in a full cache.
  constexpr size_t kShare = 4;
  while (index_.size() > most_entries || bytes_ > most_bytes) {
    const bool trials_are_many =
        on_trial_.size() > most_entries / kShare || bytes_on_trial_ > most_bytes / kShare;
    Entries& from = trials_are_many || in_use_.empty() ? on_trial_ : in_use_;
    const auto last = std::prev(from.end());
    auto it = index_.find(last->hash);
    while (&*it->second != &*last) ++it;
    index_.erase(it);
    bytes_ -= last->bytes;
    if (last->is_on_trial) bytes_on_trial_ -= last->bytes;
    evicted.splice(evicted.end(), from, last);
  }
}

}  // namespace dnnact
