// One call of any family, from its key and views to its results. Its owner chooses the pass, adds
// the outputs, counts it and runs it, in that order. Only the first two steps may refuse it.
#pragma once

#include <optional>

#include "call/lookup.h"

namespace dnnact::calls {

// What backward has beside forward's inputs.
struct Backward {
  const View& incoming;
  SmallVector<const View*> kept;
  bool from_output;
  bool accumulate;
};

// Every view must outlive it.
class Call {
 public:
  // A null input is absent, or not read.
  Call(const Host& host, const Lookup& lookup, const SmallVector<const View*>& inputs,
       uint64_t seed);

  void choose_forward();
  void choose_backward(const Backward& backward);

  // Of the next output.
  const Layout& layout() const;
  // Whether the next output, written straight to `given`, would spoil an input. Refuses one that
  // overlaps an earlier output.
  bool needs_stand_in(const View& given) const;
  // With both, `fresh` is computed and then copied to `given`. With neither, it is not wanted.
  void add_output(const View* given, const View* fresh);

  void count() const;
  bool has_outputs() const;
  // `stream` is for a plan whose backend is cuda.
  void run(cuda::Stream* stream = nullptr);

 private:
  void compute() const;

  const Host& host_;
  const Lookup& lookup_;
  const Plan& plan_;
  Arguments arguments_;
  SmallVector<const View*> given_;
  std::optional<meter::Sample> sample_;
};

}  // namespace dnnact::calls
