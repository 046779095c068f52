// A program for one set of shapes: its tasks in order, and where each of their tensors lies. It is
// immutable and holds no pointer to data, so any number of threads may run it at once.
#pragma once

#include <vector>

#include "base/element.h"
#include "call/lookup.h"

namespace dnnact::program {

// What a program is given.
struct Argument {
  enum Kind : uint8_t { kNone, kInteger, kReal, kTensor };

  Kind kind = kNone;
  int64_t integer = 0;  // or a real's bits
  TypedView view;
};
using Arguments = std::vector<const Argument*>;

// What a run needs of the process around it.
class Runner : public calls::Host {
 public:
  // Around each call of an operation.
  virtual void run_call(const Operation& op, const std::function<void()>& call) const = 0;
  // Between tasks. It may throw, to end the run.
  virtual void poll() const = 0;

 protected:
  ~Runner() = default;
};

// The memory that a tensor lies in.
struct Home {
  enum Kind : uint8_t { kAbsent, kArgument, kConstant, kNumbers, kArena, kOutput };

  Kind kind = kAbsent;
  int index = 0;
  int64_t offset = 0;
};

// Whatever a kernel needs beside its tensors.
struct Option {
  int64_t integer = 0;
  const void* pointer = nullptr;  // into the program or into constant data
};

// A task's result is its last tensor.
using Kernel = void (*)(const std::vector<TypedView>& views, const Option& option);

class Executable {
 public:
  struct Memory {
    const Arguments& arguments;
    const Arguments& constants;
    const std::vector<char*>& outputs;
  };

  // Each output is dense, and needs memory of its own.
  const std::vector<TypedView>& outputs() const { return outputs_; }
  // Whether the process's other threads should go on meanwhile.
  bool is_long() const { return is_long_; }
  size_t bytes() const;

  // It holds keys and no plans, so the cache counts each call and may evict any plan. `unstored`
  // has those that planning has just built.
  void run(const Runner& runner, Cache& cache, calls::Unstored& unstored,
           const Memory& memory) const;

 private:
  friend class Planner;

  struct Place {
    TypedView view;
    Home home;
  };
  struct Task {
    Kernel kernel;  // null for a call of an operation
    // For a call, the position of its key, and how many leading axes it is repeated along.
    int key;
    int repeated_axes;
    Option option;
    size_t first_place;
    size_t place_count;
  };

  void bind(const Task& task, const Memory& memory, char* arena,
            std::vector<TypedView>& views) const;

  std::vector<Task> tasks_;
  std::vector<Place> places_;
  std::vector<Key> keys_;
  std::vector<int64_t> numbers_;
  std::vector<TypedView> outputs_;
  int64_t arena_bytes_ = 0;
  bool is_long_ = false;
};

}  // namespace dnnact::program
