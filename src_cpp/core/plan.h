// Everything that follows from a key. A plan is immutable, holds no data pointer, and serves both
// passes.
#pragma once

#include <memory>
#include <string>

#include "core/key.h"

namespace dnnact {

// A backend's own part of a plan, such as oneDNN's primitives.
struct Prepared {
  virtual ~Prepared() = default;
};

struct Route {
  Backend backend = Backend::kSimd;
  std::string implementation;
  std::string reason;
  std::shared_ptr<const Prepared> prepared;
};

struct Plan {
  // Refuses shapes and parameters that make no sense. The backend then fills in `route`.
  explicit Plan(const Key& source);

  Key key;
  DType compute;
  Reals reals;  // rounded to `compute`
  Dims domain;  // the shape that the loop walks
  Dims axes;    // of the domain, slowest first
  int64_t count;
  int first_axis[2] = {0, 0};  // where each input's axis 0 lies in the domain
  Layout result;
  Layout gradients[2];
  Route route;
  double build_seconds = 0;
};

}  // namespace dnnact
