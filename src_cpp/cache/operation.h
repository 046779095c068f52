// What the cache and the binding know of an operation, whatever its family.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/signature.h"
#include "runtime/isa.h"

namespace dnnact {

class Key;
class Plan;

struct Operation {
  struct Input {
    // A mask is optional, and may be bool.
    enum Kind : unsigned char { kArray, kOptional, kPackable, kMask };
    bool is_optional() const { return kind == kOptional || kind == kMask; }

    const char* name;
    bool read_by_backward;
    Kind kind = kArray;
    // A bit for each gradient that depends on its values, if backward has the kept results.
    unsigned readers = ~0U;
  };

  std::string name;  // such as "gelu" or "bias_activation:gelu"
  std::vector<Input> inputs;
  std::vector<Parameter> parameters;
  // What backward calls the result's gradient. Null if there is no backward.
  const char* incoming = nullptr;
  bool has_from_output = false;
  // Refuses shapes and parameters that make no sense. It compiles nothing, so it is quick.
  std::function<std::unique_ptr<Plan>(const Key&, const Features&)> plan;
  // How many results follow the first. Forward gives those only when asked, for backward to reuse.
  int kept = 0;
  // Only programs call it, and the backend that the user has chosen has no say.
  bool has_one_backend = false;
  // A program gives it channels-last images, and may have it write between a padding's edges.
  bool is_convolution = false;
};

}  // namespace dnnact
