#include "ops/elementwise/cpu/stage.h"

namespace dnnact::elementwise {

Stage::Stage(const Schedule& schedule, int slot, char* buffer, char*& spare)
    : job_(schedule.job),
      access_(schedule.access[slot]),
      kernels_(kernels_for(job_.compute)),
      operand_(job_.operands[slot]),
      buffer_(buffer),
      spare_(spare),
      runs_(runs_in_tile(job_, schedule.tiling, slot, access_.per_row)),
      staged_(unused_port(job_.compute)) {
  if (!access_.per_row || schedule.tiling.axis > 0)
    last_run_per_step_ = runs_.back().size / schedule.tiling.steps;
  int64_t span = size_of(operand_.dtype);
  for (const Run& run : runs_) {
    if (run.stride == 0) continue;
    kept_.push_back(run);
    dense_ = dense_ && run.stride == span;
    span *= run.size;
  }
}

// Fits the runs to a tile of `steps` steps, and returns the count of distinct elements.
int64_t Stage::resize(int64_t steps) {
  if (last_run_per_step_ > 0) runs_.back().size = last_run_per_step_ * steps;
  if (runs_.back().stride != 0) kept_.back().size = runs_.back().size;
  int64_t count = 1;
  for (const Run& run : kept_) count *= run.size;
  return count;
}

// Leaves the distinct elements in the buffer.
void Stage::read(int64_t offset, int64_t count, DType wanted) {
  char* from = operand_.data + offset;
  if (!dense_ || operand_.byte_swapped) {
    gather(from, kept_, buffer_, size_of(operand_.dtype));
    if (operand_.byte_swapped) swap_bytes(buffer_, count, size_of(operand_.dtype));
    if (operand_.dtype == wanted) return;
    from = buffer_;
  }
  convert(dense_port(from, operand_.dtype), dense_port(spare_, wanted), count);
  swap_buffers();
}

void Stage::draw(int64_t index, int level, char*& to) const {
  const Run run = runs_[level];
  if (level > 0) {
    for (int64_t i = 0; i < run.size; ++i) draw(index + i * run.stride, level - 1, to);
    return;
  }
  kernels_.draw_uniform(job_.random_key, index, run.stride, to, run.size);
  to += run.size * size_of(job_.compute);
}

void Stage::restage(int64_t offset, int64_t steps) {
  staged_offset_ = offset;
  staged_steps_ = steps;
  int64_t outer = resize(steps);
  DType dtype = job_.compute;
  if (operand_.source == Operand::Source::kCounter) {
    char* to = buffer_;
    draw(offset, runs_.size() - 1, to);
  } else {
    const bool repeats = kept_.size() < runs_.size();
    if (!repeats && !access_.per_row && kernels_take(dtype, operand_.dtype)) dtype = operand_.dtype;
    read(offset, outer, dtype);
  }
  int64_t inner = 1;
  for (const Run& run : runs_) {
    if (run.stride == 0) {
      kernels_.expand(buffer_, spare_, outer, kept_.empty() ? kernels_.block : run.size, inner);
      swap_buffers();
    } else {
      outer /= run.size;
    }
    inner *= run.size;
  }
  staged_ = dense_port(buffer_, dtype);
  if (kept_.empty()) staged_.step = 0;
  staged_.row_stride = staged_.step;
}

int64_t Stage::fold(Port terms, int64_t steps) {
  const int64_t count = resize(steps);
  int64_t outer = 1;
  for (int i = runs_.size() - 1; i >= 0; --i) {
    if (runs_[i].stride != 0) {
      outer *= runs_[i].size;
      continue;
    }
    int64_t inner = 1;
    for (int j = 0; j < i; ++j) inner *= runs_[j].size;
    kernels_.fold(terms, spare_, outer, runs_[i].size, inner);
    swap_buffers();
    terms = dense_port(buffer_, job_.compute);
  }
  return count;
}

void Stage::write(int64_t offset, int64_t steps, char* values) {
  const int64_t count = resize(steps);
  char* target = operand_.data + offset;
  const bool plain = dense_ && !operand_.byte_swapped;
  const int64_t item_bytes = size_of(operand_.dtype);
  if (access_.adds) {
    // The old values join in the compute type, so that a half rounds once.
    if (!plain) gather(target, kept_, spare_, item_bytes);
    if (operand_.byte_swapped) swap_bytes(spare_, count, item_bytes);
    convert(dense_port(plain ? target : spare_, operand_.dtype),
            dense_port(values, job_.compute, Store::kAdd), count);
  }
  if (plain || operand_.dtype != job_.compute) {
    convert(dense_port(values, job_.compute), dense_port(plain ? target : spare_, operand_.dtype),
            count);
    if (plain) return;
    values = spare_;
  }
  if (operand_.byte_swapped) swap_bytes(values, count, item_bytes);
  scatter(target, kept_, values, item_bytes);
}

}  // namespace dnnact::elementwise
