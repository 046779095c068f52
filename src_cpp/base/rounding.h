#pragma once

#include <cstdint>

namespace dnnact {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class Integer>
constexpr Integer round_up(Integer value, Integer step) {
  return (value + step - 1) / step * step;
}

}  // namespace dnnact
