// Lets plans of different keys find the same code, for as long as any of them lives.
#pragma once

#include <map>
#include <memory>

#include "runtime/locks.h"

namespace dnnact {

// Makes a Shared from `name` unless one lives. That must be quick: it compiles later.
template <class Shared, class Name>
std::shared_ptr<const Shared> find_or_make(const Name& name) {
  static auto& living = *new std::map<Name, std::weak_ptr<const Shared>>;
  const auto forget = [name](const Shared* dying) {
    delete dying;
    const std::lock_guard lock(locks().shared_code);
    const auto found = living.find(name);
    if (found != living.end() && found->second.expired()) living.erase(found);
  };
  const auto find = [&name](const std::shared_ptr<const Shared>& otherwise) {
    const std::lock_guard lock(locks().shared_code);
    std::weak_ptr<const Shared>& known = living[name];
    if (std::shared_ptr<const Shared> found = known.lock()) return found;
    known = otherwise;
    return otherwise;
  };
  std::shared_ptr<const Shared> found = find(nullptr);
  return found ? found : find({new Shared(name), forget});
}

}  // namespace dnnact
