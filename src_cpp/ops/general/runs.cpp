#include "ops/general/runs.h"

#include <cstring>
#include <type_traits>

#include "ops/elementwise/copy.h"

namespace dnnact::general {
namespace {

// Any byte but 0 is true.
struct Bool {
  uint8_t byte;
};

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return static_cast<To>(value.byte != 0);
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(truncated(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

// Calls visit with a value of the type that holds the element, which is not a half.
template <class Visit>
void with_type(Element element, const Visit& visit) {
  switch (element) {
    case Element::kFloat32:
      return visit(float{});
    case Element::kFloat64:
      return visit(double{});
    case Element::kBool:
      return visit(Bool{});
    case Element::kInt8:
      return visit(int8_t{});
    case Element::kUInt8:
      return visit(uint8_t{});
    case Element::kInt16:
      return visit(int16_t{});
    case Element::kUInt16:
      return visit(uint16_t{});
    case Element::kInt32:
      return visit(int32_t{});
    case Element::kUInt32:
      return visit(uint32_t{});
    case Element::kUInt64:
      return visit(uint64_t{});
    default:
      return visit(int64_t{});
  }
}

bool is_half(Element element) { return is_float(element) && size_of(element) == 2; }

View view_of(const Run& run, int64_t count) {
  return {{carrier_of(run.element), {count}, {run.stride}}, run.data};
}

Run run_of(float* values) {
  return {reinterpret_cast<char*>(values), sizeof(float), Element::kFloat32};
}

}  // namespace

int64_t truncated(double value) {
  return value >= -0x1p63 && value < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
}

template <class T>
void load(const Run& run, int64_t count, T* values) {
  if (run.stride == 0 && count > 1) {
    load(run, 1, values);
    std::fill_n(values + 1, count - 1, values[0]);
  } else if (is_half(run.element)) {
    float wide[kLongestRun];
    elementwise::copy_alone(view_of(run, count), view_of(run_of(wide), count));
    load(run_of(wide), count, values);
  } else {
    with_type(run.element, [data = run.data, stride = run.stride, count, values](auto item) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&item, data + i * stride, sizeof item);
        values[i] = converted<T>(item);
      }
    });
  }
}

template <class T>
void store(const T* values, int64_t count, const Run& run) {
  if (is_half(run.element)) {
    float wide[kLongestRun];
    store(values, count, run_of(wide));
    return elementwise::copy_alone(view_of(run_of(wide), count), view_of(run, count));
  }
  with_type(run.element, [data = run.data, stride = run.stride, count, values](auto item) {
    for (int64_t i = 0; i < count; ++i) {
      item = converted<decltype(item)>(values[i]);
      std::memcpy(data + i * stride, &item, sizeof item);
    }
  });
}

template void load(const Run&, int64_t, int64_t*);
template void load(const Run&, int64_t, double*);
template void store(const int64_t*, int64_t, const Run&);
template void store(const double*, int64_t, const Run&);

}  // namespace dnnact::general
