// An LRU of plans, bounded in entries and in bytes, which also works out why calls miss. Safe from
// any thread.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/executables.h"
#include "cache/plan.h"
#include "runtime/meter.h"

namespace dnnact {

class Cache {
 public:
  using PlanPtr = std::shared_ptr<const Plan>;

  struct Usage {
    uint64_t calls = 0;
    double run_seconds = 0;
  };

  struct Entry {
    PlanPtr plan;
    uint64_t hash;
    FieldHashes fields;
    bool made_by_forward;
    uint64_t serial;  // larger than that of every earlier entry
    uint64_t calls;
    uint64_t hits;
    Costs costs;
    Usage* of_operation;  // within the counters
  };

  struct Misses {
    uint64_t count = 0;
    double build_seconds = 0;
  };

  // What advice is judged by. Each part starts afresh when its remedy may have been applied.
  struct Waste {
    std::map<std::string, Misses> causes;
    Costs costs;
  };

  struct Counters {
    uint64_t hits = 0;
    uint64_t misses = 0;
    uint64_t evictions = 0;
    uint64_t backward_hits = 0;
    size_t maxsize = 0;
    size_t currsize = 0;
    size_t bytes = 0;
    size_t byte_limit = 0;
    bool lacks_bytes = false;  // whether the present limit in bytes has evicted
    size_t size_needed = 0;    // the least size that would have kept every key that came back
    std::map<std::string, Misses> causes;
    double build_seconds = 0;
    double saved_seconds = 0;
    Costs costs;
    std::unordered_map<const Operation*, Usage> operations;
    Waste waste;
    uint64_t clears = 0;
  };

  enum class Use : uint8_t {
    kForward,
    kBackward,
    kSavedBackward,  // holds forward's plan itself, so it is a hit even after eviction
    kWarmUp,         // counts nothing
  };

  explicit Cache(size_t maxsize);
  ~Cache();
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;

  // For every cache of the process.
  static void set_byte_limit(size_t bytes);
  static void forget_waste(double Costs::* part);
  static void forget_all_waste();

  using Entries = std::list<Entry>;
  // What `peek` saw, so that `record` need not search again unless an entry has left since.
  struct Sighting {
    Entries::iterator entry;
    uint64_t removals = UINT64_MAX;
    int sample_weight = 1;  // how many calls this one's costs stand for; 0 if it is not timed
  };

  // Changes nothing, so that a call may still be refused.
  PlanPtr peek(const Key& key, uint64_t hash, Sighting& sighting) const;
  // Counts an accepted call. `built` says that peek found nothing; the plan is then stored.
  // Returns the cause of a miss, or nothing.
  std::string record(const PlanPtr& plan, uint64_t hash, Use use, bool built,
                     const Sighting& sighting);

  // After a stored plan has compiled another pass.
  void reweigh(const Plan& plan, double build_seconds);
  void charge(const Plan& plan, uint64_t hash, const Costs& costs, int weight);

  // They share the limit in bytes with the plans, and are not counted as hits or misses.
  Executables::Pointer find_executable(const Executables::Signature& signature, uint64_t hash);
  void add_executable(Executables::Entry entry);

  uint64_t hits_of(const Key& key) const;
  void resize(size_t maxsize);
  void clear();
  Counters counters() const;
  std::vector<Entry> entries() const;  // most recently used first
  // Those that have run longest. It never holds the lock for long.
  std::vector<Entry> costliest(size_t most) const;

 private:
  struct CodeUse {
    int users = 0;
    size_t bytes = 0;
  };

  const Entries::iterator* find(const Key& key, uint64_t hash) const;
  std::string diagnose(uint64_t hash, const FieldHashes& fields);
  void weigh(const Plan& plan, int users);
  // Whatever has left, to die after the lock is released.
  struct Evicted {
    Entries entries;
    Executables::Entries executables;
  };
  void remove(Entries::iterator entry, Evicted& evicted);
  void evict_into(Evicted& evicted);

  Entries entries_;
  std::unordered_multimap<uint64_t, Entries::iterator> index_;
  std::unordered_map<const Code*, CodeUse> code_;
  std::vector<uint64_t> evicted_hashes_;  // oldest first
  Executables executables_;
  size_t passing_ = 0;  // how many entries are
  uint64_t removals_ = 0;
  uint64_t serial_ = 0;
  uint64_t hits_in_a_row_ = 0;
  Counters counters_;
};

}  // namespace dnnact
