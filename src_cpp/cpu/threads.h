// One thread budget for all callers: a call has the whole OpenMP team, or runs alone.
#pragma once

#include <cstdint>
#include <functional>

namespace dnnact::cpu {

void set_thread_limit(int threads);
// The limit, lowered to this thread's OpenMP setting where threadpoolctl or torch lowered that.
int usable_threads();

class Team {
 public:
  // Takes up to `useful` threads, unless another caller is computing.
  explicit Team(int64_t useful);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return workers_; }
  // Gives each member one contiguous share [first, last) of the tasks.
  void share(int64_t tasks, const std::function<void(int64_t, int64_t)>& work) const;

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
