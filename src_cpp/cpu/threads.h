// One thread budget for all callers: a call has the whole OpenMP team, or runs alone.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace dnnact::cpu {

void set_thread_limit(int threads);
// The limit, lowered to this thread's OpenMP setting where threadpoolctl or torch lowered that.
int usable_threads();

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

  // Works through its own contiguous share, and then helps its neighbours: on a shared machine one
  // core is often much slower than another.
  class Member {
   public:
    Member(Share* shares, int count, int index) : shares_(shares), count_(count), index_(index) {}
    std::optional<Tasks> take();

   private:
    Share* shares_;
    int count_;
    int index_;

    int visited_ = 0;
  };
  // Takes up to `useful` threads, unless other callers are computing.
  explicit Team(int64_t useful);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return workers_; }
  // Calls `work` on each member, which takes tasks until none is left.
  void share(int64_t tasks, const std::function<void(Member&)>& work) const;

 private:
  bool counted_;
  int region_size_ = 1;
  int workers_ = 1;
};

// Keeps oneDNN from opening a team of its own. The setting is shared with torch, so it goes back.
class SingleThreaded {
 public:
  SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;

 private:
  int callers_;
};

}  // namespace dnnact::cpu
