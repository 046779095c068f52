// A plan's ways to cut its work into tasks, for ever more threads. Small tasks cost efficiency, so
// a call takes the coarsest cut that its threads need. The thread count stays out of the key.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/team.h"

namespace dnnact {

// A Cut has `int64_t tasks() const`.
template <class Cut>
class Ladder {
 public:
  // cut(n) aims at n tasks. The work is worth `most_tasks`.
  template <class MakeCut>
  Ladder(int64_t most_tasks, const MakeCut& cut) {
    constexpr int64_t kMostThreads = 256;
    for (int64_t threads = 2; threads <= kMostThreads; threads *= 2) {
      const int64_t wanted = tasks_wanted(most_tasks, threads);
      if (rungs_.empty() || rungs_.back().cut.tasks() < wanted) {
        Cut finer = cut(wanted);
        if (rungs_.empty() || finer.tasks() > rungs_.back().cut.tasks())
          rungs_.push_back({std::move(finer), threads});
      }
      rungs_.back().most_threads = threads;
      if (wanted >= most_tasks) break;
    }
  }

  // For the calling thread's budget.
  const Cut& current() const {
    const int threads = rungs_.size() > 1 ? usable_threads() : 1;
    return std::find_if(rungs_.begin(), rungs_.end() - 1,
                        [threads](const Rung& rung) { return threads <= rung.most_threads; })
        ->cut;
  }
  template <class Use>
  void for_each(const Use& use) const {
    for (const Rung& rung : rungs_) use(rung.cut);
  }

 private:
  struct Rung {
    Cut cut;
    int64_t most_threads;
  };
  std::vector<Rung> rungs_;
};

}  // namespace dnnact
