#include "cache/cache.h"

#include <algorithm>
#include <thread>
#include <unordered_set>
#include <utility>

#include "runtime/locks.h"

namespace dnnact {
namespace {

// These bound the cost of explaining a miss to a few microseconds.
constexpr size_t kEvictionsRemembered = 16384;
constexpr int kEntriesCompared = 1024;
// A plan, its entry, and their allocations.
constexpr size_t kBytesPerEntry = 2048;
// An entry's first hits are all timed, and then one in a prime number, which no model's layers or
// passes are likely to keep step with.
constexpr uint64_t kHitsAllTimed = 124;
constexpr int kHitsPerSample = 13;
// After so many hits in a row, the misses before them were start-up, or have been cured.
constexpr uint64_t kHitsToSettle = 4096;
constexpr size_t kBucketsPerLock = 256;
// Decoding has a new length of keys in each token. Those entries take each other's places.
constexpr size_t kMostPassing = 64;
// Executables may take one part in so many of the bytes.
constexpr size_t kShareOfExecutables = 16;

size_t byte_limit = SIZE_MAX;

// Like every global here it is never destroyed: daemon threads may compute during exit.
std::unordered_set<Cache*>& every_cache() {
  static auto& caches = *new std::unordered_set<Cache*>;
  return caches;
}

}  // namespace

Cache::Cache(size_t maxsize) {
  counters_.maxsize = maxsize;
  const std::lock_guard lock(locks().caches);
  every_cache().insert(this);
}

Cache::~Cache() {
  const std::lock_guard lock(locks().caches);
  every_cache().erase(this);
}

void Cache::set_byte_limit(size_t bytes) {
  Evicted evicted;
  const std::lock_guard lock(locks().caches);
  const bool grows = bytes > byte_limit;
  byte_limit = bytes;
  for (Cache* cache : every_cache()) {
    if (grows) cache->counters_.lacks_bytes = false;
    if (grows) cache->counters_.waste.causes.clear();
    cache->evict_into(evicted);
  }
}

void Cache::forget_waste(double Costs::* part) {
  const std::lock_guard lock(locks().caches);
  for (Cache* cache : every_cache()) cache->counters_.waste.costs.*part = 0;
}

void Cache::forget_all_waste() {
  const std::lock_guard lock(locks().caches);
  for (Cache* cache : every_cache()) cache->counters_.waste = {};
}

const Cache::Entries::iterator* Cache::find(const Key& key, uint64_t hash) const {
  for (auto it = index_.find(hash); it != index_.end() && it->first == hash; ++it) {
    const Key& known = it->second->plan->key;
    if (&known == &key || known == key) return &it->second;
  }
  return nullptr;
}

Cache::PlanPtr Cache::peek(const Key& key, uint64_t hash, Sighting& sighting) const {
  const std::lock_guard lock(locks().caches);
  const auto* found = find(key, hash);
  if (found == nullptr) return nullptr;
  const uint64_t hits = (*found)->hits;
  const int weight = hits < kHitsAllTimed ? 1 : hits % kHitsPerSample == 0 ? kHitsPerSample : 0;
  sighting = {*found, removals_, weight};
  return (*found)->plan;
}

std::string Cache::record(const PlanPtr& plan, uint64_t hash, Use use, bool built,
                          const Sighting& sighting) {
  Evicted evicted;
  const std::lock_guard lock(locks().caches);
  const auto* found = sighting.removals == removals_ ? &sighting.entry : find(plan->key, hash);
  if (found != nullptr) entries_.splice(entries_.begin(), entries_, *found);
  if (found != nullptr && use != Use::kWarmUp) ++(*found)->calls;
  Usage& usage = found != nullptr ? *(*found)->of_operation : counters_.operations[&plan->key.op()];
  if (use == Use::kWarmUp) {
    counters_.waste.causes.clear();
  } else {
    ++usage.calls;
    hits_in_a_row_ = built ? 0 : hits_in_a_row_ + 1;
    if (hits_in_a_row_ == kHitsToSettle) counters_.waste.causes.clear();
    // Weights that are being trained cannot be packed.
    if (use != Use::kForward) counters_.waste.costs.reordering = 0;
  }
  if (!built) {
    if (use == Use::kWarmUp) return {};
    ++counters_.hits;
    counters_.saved_seconds += std::max(plan->rebuild_seconds.load(std::memory_order_relaxed), 0.0);
    if (found != nullptr) ++(*found)->hits;
    const bool from_forward = found != nullptr && (*found)->made_by_forward;
    if (use == Use::kSavedBackward || (use == Use::kBackward && from_forward)) {
      ++counters_.backward_hits;
    }
    return {};
  }

  const FieldHashes fields = field_hashes(plan->request);
  counters_.build_seconds += plan->build_seconds;
  std::string cause;
  if (use != Use::kWarmUp) {
    cause = found != nullptr ? "built by two threads at once" : diagnose(hash, fields);
    for (Misses* misses : {&counters_.causes[cause], &counters_.waste.causes[cause]}) {
      ++misses->count;
      misses->build_seconds += plan->build_seconds;
    }
    ++counters_.misses;
  }
  if (found == nullptr && counters_.maxsize > 0 && byte_limit > 0) {
    const uint64_t calls = use == Use::kWarmUp ? 0 : 1;
    Entries fresh{{plan, hash, fields, use != Use::kBackward, ++serial_, calls, 0, {}, &usage}};
    index_.emplace(hash, fresh.begin());
    entries_.splice(entries_.begin(), fresh);
    weigh(*plan, 1);
    passing_ += plan->is_passing ? 1 : 0;
    evict_into(evicted);
  }
  return cause;
}

std::string Cache::diagnose(uint64_t hash, const FieldHashes& fields) {
  if (counters_.maxsize == 0 || byte_limit == 0) return "cache is off";
  const auto ghost = std::find(evicted_hashes_.rbegin(), evicted_hashes_.rend(), hash);
  if (ghost != evicted_hashes_.rend()) {
    // Its depth in an LRU list that never evicts.
    const size_t depth = entries_.size() + (ghost - evicted_hashes_.rbegin()) + 1;
    counters_.size_needed = std::max(counters_.size_needed, depth);
    evicted_hashes_.erase(std::next(ghost).base());
    return "evicted earlier";
  }

  const Entry* nearest = nullptr;
  size_t least = fields.size();
  int compared = 0;
  for (auto it = entries_.begin(); it != entries_.end() && compared < kEntriesCompared; ++it) {
    ++compared;
    if (it->fields[0] != fields[0]) continue;
    size_t distance = 0;
    for (size_t i = 1; i < fields.size(); ++i) distance += it->fields[i] != fields[i] ? 1 : 0;
    if (distance >= least) continue;
    nearest = &*it;
    least = distance;
    if (least <= 1) break;
  }
  if (nearest == nullptr) return "new operation";
  std::string cause;
  for (size_t i = 1; i < fields.size(); ++i) {
    if (nearest->fields[i] != fields[i]) (cause += cause.empty() ? "new " : " + ") += kKeyFields[i];
  }
  return cause.empty() ? "new shape" : cause;
}

// Counts a plan in (1) or out (-1), or only brings its code's size up to date (0).
void Cache::weigh(const Plan& plan, int users) {
  counters_.bytes += users * kBytesPerEntry;
  for (const std::shared_ptr<const Code>& code : plan.code) {
    CodeUse& use = code_[code.get()];
    use.users += users;
    counters_.bytes -= use.bytes;
    use.bytes = use.users > 0 ? code->bytes.load() : 0;
    counters_.bytes += use.bytes;
    if (use.users == 0) code_.erase(code.get());
  }
}

void Cache::reweigh(const Plan& plan, double build_seconds) {
  Evicted evicted;
  const std::lock_guard lock(locks().caches);
  counters_.build_seconds += build_seconds;
  weigh(plan, 0);
  evict_into(evicted);
}

void Cache::charge(const Plan& plan, uint64_t hash, const Costs& costs, int weight) {
  const std::lock_guard lock(locks().caches);
  counters_.costs.add(costs, weight);
  counters_.waste.costs.add(costs, weight);
  const auto* found = find(plan.key, hash);
  if (found != nullptr) (*found)->costs.add(costs, weight);
  Usage& usage = found != nullptr ? *(*found)->of_operation : counters_.operations[&plan.key.op()];
  usage.run_seconds += weight * costs.running;
}

void Cache::remove(Entries::iterator entry, Evicted& evicted) {
  weigh(*entry->plan, -1);
  passing_ -= entry->plan->is_passing ? 1 : 0;
  auto it = index_.find(entry->hash);
  while (it->second != entry) ++it;
  index_.erase(it);
  evicted.entries.splice(evicted.entries.end(), entries_, entry);
  ++removals_;
}

void Cache::evict_into(Evicted& evicted) {
  executables_.shrink(counters_.maxsize, byte_limit / kShareOfExecutables, evicted.executables);
  // This is no eviction, since a larger cache would not have kept the entry either.
  if (passing_ > kMostPassing) {
    const auto is_passing = [](const Entry& entry) { return entry.plan->is_passing; };
    remove(std::prev(std::find_if(entries_.rbegin(), entries_.rend(), is_passing).base()), evicted);
  }
  while (entries_.size() > counters_.maxsize ||
         counters_.bytes + executables_.bytes() > byte_limit) {
    if (entries_.size() <= counters_.maxsize) counters_.lacks_bytes = true;
    if (evicted_hashes_.size() == kEvictionsRemembered) {
      evicted_hashes_.erase(evicted_hashes_.begin(),
                            evicted_hashes_.begin() + kEvictionsRemembered / 4);
    }
    evicted_hashes_.push_back(entries_.back().hash);
    remove(std::prev(entries_.end()), evicted);
    ++counters_.evictions;
  }
}

Executables::Pointer Cache::find_executable(const Executables::Signature& signature,
                                            uint64_t hash) {
  const std::lock_guard lock(locks().caches);
  return executables_.find(signature, hash);
}

void Cache::add_executable(Executables::Entry entry) {
  Evicted evicted;
  const std::lock_guard lock(locks().caches);
  executables_.add(std::move(entry));
  evict_into(evicted);
}

uint64_t Cache::hits_of(const Key& key) const {
  const std::lock_guard lock(locks().caches);
  const auto* found = find(key, key.hash());
  return found != nullptr ? (*found)->hits : 0;
}

void Cache::resize(size_t maxsize) {
  Evicted evicted;
  const std::lock_guard lock(locks().caches);
  if (maxsize > counters_.maxsize) counters_.waste.causes.clear();
  counters_.maxsize = maxsize;
  evict_into(evicted);
}

void Cache::clear() {
  Evicted dropped;
  const std::lock_guard lock(locks().caches);
  dropped.entries.swap(entries_);
  executables_.shrink(0, 0, dropped.executables);
  passing_ = 0;
  ++removals_;
  index_.clear();
  code_.clear();
  evicted_hashes_.clear();
  Counters fresh;
  fresh.maxsize = counters_.maxsize;
  fresh.clears = counters_.clears + 1;
  counters_ = std::move(fresh);
}

Cache::Counters Cache::counters() const {
  const std::lock_guard lock(locks().caches);
  Counters counters = counters_;
  counters.currsize = entries_.size();
  counters.bytes += executables_.bytes();
  counters.byte_limit = byte_limit;
  return counters;
}

std::vector<Cache::Entry> Cache::entries() const {
  const std::lock_guard lock(locks().caches);
  return {entries_.begin(), entries_.end()};
}

// It goes by the index, whose order a hit does not change.
std::vector<Cache::Entry> Cache::costliest(size_t most) const {
  std::vector<Entry> best;
  double least = -1;
  for (size_t next = 0, buckets = SIZE_MAX; next < buckets && most > 0;) {
    std::unique_lock lock(locks().caches);
    if (std::exchange(buckets, index_.bucket_count()) != index_.bucket_count() && next > 0) {
      lock.unlock();
      best.clear();
      least = -1;
      next = 0;
      continue;
    }
    for (const size_t end = std::min(next + kBucketsPerLock, buckets); next < end; ++next) {
      for (auto it = index_.begin(next); it != index_.end(next); ++it) {
        if (it->second->costs.running > least) best.push_back(*it->second);
      }
    }
    lock.unlock();
    std::sort(best.begin(), best.end(),
              [](const Entry& a, const Entry& b) { return a.costs.running > b.costs.running; });
    if (best.size() >= most) {
      best.resize(most);
      least = best.back().costs.running;
    }
    std::this_thread::yield();  // or a call that waits for the lock might never get it
  }
  return best;
}

}  // namespace dnnact
