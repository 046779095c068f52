// One thread's buffers, and its walk over a job's tiles.
#pragma once

#include <optional>

#include "cpu/streaming.h"
#include "cpu/sum.h"

namespace dnnact::cpu {

class Worker {
 public:
  // `parted` is the job with its parted output sent to partial sums, `part_bytes` apart.
  Worker(const Job& job, const Job& parted, int64_t part_bytes, const Tiling& tiling,
         const TileRunner& run_flat);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void run(int64_t first_task, int64_t last_task);

 private:
  struct Progress {
    int64_t index;
    int64_t count;
  };

  void run_plain_rows(int64_t row, int64_t end);
  void run_tasks(int64_t first_task, int64_t last_task);
  void open(const Cursor& cursor);
  void compute();
  void close(const Cursor& cursor, int slot, int64_t part, Progress round, Progress tile);

  const Tiling& tiling_;
  const TileRunner& run_flat_;
  const int64_t part_bytes_;
  const Streamed streamed_;
  char* spare_;
  const Stage* source_ = nullptr;
  std::optional<Stage> stages_[kSlotCount];
  std::optional<Sum> sums_[2];
  Tile tile_;
};

}  // namespace dnnact::cpu
