// One thread budget for all callers: a call has the whole team, or runs alone.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/float_mode.h"

namespace dnnact {

void set_thread_limit(int threads);
// The limit, lowered to this thread's OpenMP setting where threadpoolctl or torch lowered that.
int usable_threads();
// The highest limit so far. Workers that lower theirs after a fork still agree on it.
int highest_thread_limit();

// `most` is the number of tasks of about 20 microseconds that the work makes. Two for each thread
// let the quick ones make up for the slow.
constexpr int64_t tasks_wanted(int64_t most, int64_t threads) {
  return std::clamp<int64_t>(most, 1, 2 * threads);
}

class Team {
 public:
  struct Tasks {
    int64_t first;
    int64_t last;
  };
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // Works through its own contiguous share, and then through the others': their members may be
  // slow, or never come.
  class Member {
   public:
    Member(Share* shares, int count, int index) : shares_(shares), count_(count), index_(index) {}
    std::optional<Tasks> take();
    // Calls work(task) for each that it can take, with subnormals kept or flushed.
    template <class Work>
    void for_each(const Work& work, bool flush = false) {
      const FloatMode mode(flush);
      while (const std::optional<Tasks> taken = take()) {
        for (int64_t task = taken->first; task < taken->last; ++task) work(task);
      }
    }
    bool has_taken() const { return has_taken_; }

   private:
    Share* shares_;
    int count_;
    int index_;
    int visited_ = 0;
    bool has_taken_ = false;
  };

  // Notes how its thread's work is shared out, while it lives. For tests.
  class Log {
   public:
    Log();
    ~Log();
    Log(const Log&) = delete;
    Log& operator=(const Log&) = delete;

    // The members and the tasks, for each piece of work that was worth a second thread.
    mutable std::vector<std::pair<int, int64_t>> splits;

   private:
    const Log* outer_;
  };

  // Takes up to `useful` threads, unless other callers are computing.
  explicit Team(int64_t useful);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return size_; }
  // Calls `work` on the caller and on each member that comes in time. It takes tasks until none is
  // left, and runs oneDNN's primitives single-threaded.
  void share(int64_t tasks, const std::function<void(Member&)>& work) const;
  // For members that need nothing of their own.
  template <class Work>
  void for_each(int64_t tasks, const Work& work) const {
    share(tasks, [&work](Member& member) { member.for_each(work); });
  }

 private:
  bool counted_;
  int size_ = 1;
};

}  // namespace dnnact
