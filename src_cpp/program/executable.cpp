#include "program/executable.h"

#include "call/call.h"
#include "runtime/pool.h"

namespace dnnact::program {
namespace {

void call_once(const Runner& runner, Cache& cache, calls::Unstored& unstored, const Key& key,
               const SmallVector<const View*>& inputs, const View& result) {
  const calls::Lookup lookup(runner, cache, key, unstored);
  calls::Call call(runner, lookup, inputs, 0);
  call.choose_forward();
  call.add_output(nullptr, &result);
  call.count();
  call.run();
}

// Each length of text has an arena of another size. Rounded up, they share a few of the pool's
// buffers.
int64_t shared_size(int64_t bytes) {
  constexpr int64_t kLargestRounded = 8 << 20;
  if (bytes <= 1 || bytes > kLargestRounded) return bytes;
  return int64_t{1} << (64 - __builtin_clzll(bytes - 1));
}

// The matrix at one position of the leading axes.
View matrix_of(const View& stack, int axes, int64_t position) {
  View matrix{{stack.dtype, {}, {}}, stack.data + offset_of(stack, axes, position)};
  matrix.shape.assign(stack.shape.begin() + axes, stack.shape.end());
  matrix.strides.assign(stack.strides.begin() + axes, stack.strides.end());
  return matrix;
}

}  // namespace

size_t Executable::bytes() const {
  return sizeof(Executable) + tasks_.capacity() * sizeof(Task) +
         places_.capacity() * sizeof(Place) + keys_.capacity() * sizeof(Key) +
         numbers_.capacity() * sizeof(int64_t) + outputs_.capacity() * sizeof(TypedView);
}

void Executable::bind(const Task& task, const Memory& memory, char* arena,
                      std::vector<TypedView>& views) const {
  views.resize(task.place_count);
  for (size_t i = 0; i < views.size(); ++i) {
    const auto& [layout, home] = places_[task.first_place + i];
    TypedView& view = views[i];
    view = layout;
    if (home.kind == Home::kArgument || home.kind == Home::kConstant) {
      const Arguments& all = home.kind == Home::kArgument ? memory.arguments : memory.constants;
      view.data = all[home.index]->view.data;
      view.packed = all[home.index]->view.packed;
    } else if (home.kind == Home::kNumbers) {
      view.data = reinterpret_cast<char*>(const_cast<int64_t*>(numbers_.data()));
    } else if (home.kind != Home::kAbsent) {
      view.data = home.kind == Home::kArena ? arena : memory.outputs[home.index];
    }
    if (view.data != nullptr) view.data += home.offset;
  }
}

void Executable::run(const Runner& runner, Cache& cache, calls::Unstored& unstored,
                     const Memory& memory) const {
  const pool::Buffer arena(shared_size(arena_bytes_));
  std::vector<TypedView> views;
  for (const Task& task : tasks_) {
    runner.poll();
    bind(task, memory, arena.data(), views);
    if (task.kernel != nullptr) {
      task.kernel(views, task.option);
      continue;
    }
    const Key& key = keys_[task.key];
    const auto call = [&] {
      SmallVector<const View*> inputs;
      for (size_t i = 0; i + 1 < views.size(); ++i) {
        const bool is_absent = places_[task.first_place + i].home.kind == Home::kAbsent;
        inputs.push_back(is_absent ? nullptr : &views[i]);
      }
      if (task.repeated_axes == 0)
        return call_once(runner, cache, unstored, key, inputs, views.back());
      // Only a product of two stacks is repeated.
      const int axes = task.repeated_axes;
      for (int64_t position = 0; position < task.option.integer; ++position) {
        runner.poll();
        const View left = matrix_of(views[0], axes, position);
        const View right = matrix_of(views[1], axes, position);
        inputs[0] = &left;
        inputs[1] = &right;
        call_once(runner, cache, unstored, key, inputs, matrix_of(views.back(), axes, position));
      }
    };
    runner.run_call(key.op(), std::cref(call));
  }
}

}  // namespace dnnact::program
