// Refusals. The binding layer puts the operation's name in front of the message.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

#include "base/small_vector.h"

namespace dnnact {

enum class Fault : uint8_t { kType, kValue, kMemory, kUnsupported };

struct Error : std::runtime_error {
  Error(Fault kind, const std::string& message) : std::runtime_error(message), fault(kind) {}
  Fault fault;
};

// Prints a shape as Python does.
inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << (dims.size() == 1 ? ",)" : ")");
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void refuse(Fault fault, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(fault, message.str());
}

}  // namespace dnnact
