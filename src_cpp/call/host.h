// What a call needs of the program that makes it.
#pragma once

#include <functional>
#include <string>

#include "cache/plan.h"

namespace dnnact::calls {

class Host {
 public:
  // Runs work that takes long enough for the program's other threads to go on meanwhile.
  virtual void run_long(const std::function<void()>& work) const = 0;
  virtual void note_miss(const Plan& plan, const std::string& cause) const = 0;

 protected:
  ~Host() = default;
};

}  // namespace dnnact::calls
