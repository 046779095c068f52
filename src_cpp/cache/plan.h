// Everything that follows from a key. A plan holds no data pointer, serves every pass, and is safe
// from any thread.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cache/key.h"

namespace dnnact {

namespace cuda {
class Stream;
}

// Compiled code, which plans may share. A cache counts its bytes once.
struct Code {
  virtual ~Code() = default;
  mutable std::atomic<size_t> bytes{0};  // an estimate, which grows with each pass compiled
};

// How a result's size along one axis follows from other sizes, for callers to whom those are
// symbols: the sum of the terms and the offset, over the divisor, rounded down.
struct Extent {
  struct Term {
    int source;  // counts the inputs and then the parameters
    int axis;
    int64_t factor;
  };
  static Extent of(int source, int axis) { return {{{source, axis, 1}}, 0, 1}; }

  std::vector<Term> terms;
  int64_t offset;
  int64_t divisor;
};

// The memory of one call. A null view is one that is neither read nor wanted.
struct Arguments {
  Pass pass = Pass::kForward;
  const View* incoming = nullptr;
  SmallVector<const View*> inputs;
  SmallVector<const View*> kept;     // forward's further results, if backward has them
  SmallVector<const View*> outputs;  // the results, or a gradient for each input
  bool accumulate = false;
  uint64_t seed = 0;
  cuda::Stream* stream = nullptr;  // for a plan whose backend is cuda
};

class Plan {
 public:
  Plan(const Key& source, Request unpacked) : key(source), request(std::move(unpacked)) {}
  virtual ~Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  // Refuses a pass that makes no sense with these parameters.
  virtual void check(Pass /*pass*/) const {}
  // Compiling is slow, runs without the GIL, and may refuse. Forward is compiled before the plan is
  // stored or shared. A pass may need compiling again for another thread count.
  virtual bool is_compiled(Pass /*pass*/) const { return true; }
  virtual void compile(Pass /*pass*/) const {}
  // Whether a pass takes long enough to be worth a second thread.
  virtual bool is_long(Pass pass) const = 0;
  // Whether an output may be the very elements of an input, or of kIncomingInput. No other overlap
  // reaches `run`.
  static constexpr int kIncomingInput = -1;
  virtual bool may_overwrite(Pass pass, int output, int input) const = 0;
  virtual void run(const Arguments& arguments) const = 0;

  // Once forward is compiled.
  virtual std::string implementation() const = 0;
  virtual Extent extent(int result, int axis) const = 0;
  // Whatever else the family's shape rule has worked out, by name.
  virtual std::map<std::string, Dims> facts() const { return {}; }

  const Key key;
  const Request request;
  std::vector<Layout> results;
  std::vector<Layout> gradients;
  Backend backend = Backend::kSimd;
  const char* reason = "requested by name";
  std::vector<std::shared_ptr<const Code>> code;
  // Of forward, where they are many more than the elements that it reads and writes.
  double multiplications = 0;
  // Whether its shape is one of a series that seldom comes back, as in decoding.
  bool is_passing = false;
  double build_seconds = 0;
  double compile_seconds = 0;  // a part of that
  // What a hit saves, once there has been one. A first build is many times slower than the next.
  mutable std::atomic<double> rebuild_seconds{-1};
};

}  // namespace dnnact
