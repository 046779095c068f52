#include "program/prepare.h"

#include <cmath>
#include <string_view>

#include "ops/product/packed_weight.h"
#include "runtime/os/os.h"

namespace dnnact::program {
namespace {

// All that planning can depend on. A program's constants never change.
Executables::Signature signature_of(const Planner::Given& given) {
  constexpr size_t kUsualWords = 8;
  Executables::Signature words{given.program.serial(), static_cast<int64_t>(given.backend)};
  words.reserve(kUsualWords * (given.arguments.size() + 1));
  for (const Argument* argument : given.arguments) {
    const TypedView& view = argument->view;
    words.push_back(argument->kind | static_cast<int>(view.element) << 8 |
                    static_cast<int>(packing_of(view)) << 16 | view.shape.size() << 24);
    if (argument->kind != Argument::kTensor) words.push_back(argument->integer);
    words.insert(words.end(), view.shape.begin(), view.shape.end());
    words.insert(words.end(), view.strides.begin(), view.strides.end());
  }
  return words;
}

double machine_bytes() {
  static const auto bytes = static_cast<double>(os::memory_bytes());
  return bytes;
}

}  // namespace

double bytes_of(const Arguments& arguments) {
  double bytes = 0;
  for (const Argument* argument : arguments) {
    const TypedView& view = argument->view;
    if (argument->kind == Argument::kTensor)
      bytes += static_cast<double>(element_count(view.shape) * size_of(view.element));
  }
  return bytes;
}

// Even so, no sum of sizes can overflow.
Limits no_limits() { return {0x1p44, INFINITY}; }

// A language model's logits are 100,000 times as large as its tokens.
Limits limits_for(double input_bytes, double constant_bytes) {
  const double bytes = 0x1p28 + 0x1p20 * input_bytes + 64 * constant_bytes;
  return {std::min(bytes, machine_bytes()), 1024 * bytes};
}

std::shared_ptr<const Executable> prepare(const Planner::Given& given, const calls::Host& host,
                                          Cache& cache, calls::Unstored& unstored) {
  Executables::Signature signature = signature_of(given);
  const size_t signature_bytes = signature.size() * sizeof(int64_t);
  const uint64_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(signature.data()), signature_bytes});
  if (auto known = cache.find_executable(signature, hash)) return known;
  std::shared_ptr<const Executable> made = Planner(given, host, cache, unstored).plan();
  cache.add_executable({std::move(signature), hash, made, made->bytes() + signature_bytes});
  return made;
}

}  // namespace dnnact::program
