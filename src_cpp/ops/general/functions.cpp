#include "ops/general/functions.h"

#include <atomic>
#include <cmath>
#include <type_traits>

#include "base/errors.h"
#include "ops/elementwise/copy.h"
#include "ops/general/runs.h"

namespace dnnact::general {
namespace {

template <class T, T (*kFunction)(T)>
void loop(T* a, const T* /*b*/, const T* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) a[i] = kFunction(a[i]);
}

template <class T, T (*kFunction)(T, T)>
void loop(T* a, const T* b, const T* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) a[i] = kFunction(a[i], b[i]);
}

template <class T>
void choose(T* condition, const T* b, const T* c, int64_t count) {
  for (int64_t i = 0; i < count; ++i) condition[i] = condition[i] != 0 ? b[i] : c[i];
}

// Integers wrap around, as PyTorch's do.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

// clang-format off
template <class T> T same(T a) { return a; }
template <class T> T add(T a, T b) { return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> T sub(T a, T b) { return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> T mul(T a, T b) { return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> T neg(T a) { return static_cast<T>(-Wrapping<T>(a)); }
template <class T> T sign(T a) { return a > 0 ? 1 : a < 0 ? -1 : 0; }
template <class T> T equal(T a, T b) { return a == b ? 1 : 0; }
template <class T> T unequal(T a, T b) { return a != b ? 1 : 0; }
template <class T> T less(T a, T b) { return a < b ? 1 : 0; }
template <class T> T at_most(T a, T b) { return a <= b ? 1 : 0; }
template <class T> T lower(T a, T b) { return a < b || std::isnan(a) ? a : b; }
template <class T> T higher(T a, T b) { return a > b || std::isnan(a) ? a : b; }
int64_t magnitude(int64_t a) { return a < 0 ? neg(a) : a; }
int64_t both(int64_t a, int64_t b) { return a & b; }
int64_t either(int64_t a, int64_t b) { return a | b; }
int64_t one_of(int64_t a, int64_t b) { return a ^ b; }
double quotient(double a, double b) { return a / b; }
double inverse_root(double a) { return 1 / std::sqrt(a); }
// clang-format on

int64_t truncating_quotient(int64_t a, int64_t b) {
  if (b == 0) refuse(Fault::kValue, "an integer is divided by zero");
  return b == -1 ? neg(a) : a / b;
}

int64_t truncating_remainder(int64_t a, int64_t b) {
  return sub(a, mul(truncating_quotient(a, b), b));
}

// It has the divisor's sign.
template <class T, T (*kTruncating)(T, T)>
T remainder(T a, T b) {
  const T rest = kTruncating(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  const bool rounds_up = truncating_remainder(a, b) != 0 && (a < 0) != (b < 0);
  return truncating_quotient(a, b) - (rounds_up ? 1 : 0);
}

// From the exact remainder, since the rounded quotient may have reached the next integer.
double floor_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2, base = mul(base, base))
    result = exponent % 2 == 1 ? mul(result, base) : result;
  return result;
}

using Integer = int64_t;
const Function kFunctions[] = {
    {"cast", 1, loop<Integer, same<Integer>>, loop<double, same<double>>},
    {"neg", 1, loop<Integer, neg<Integer>>, loop<double, neg<double>>},
    {"abs", 1, loop<Integer, magnitude>, loop<double, std::fabs>},
    {"sign", 1, loop<Integer, sign<Integer>>, loop<double, sign<double>>},
    {"floor", 1, loop<Integer, same<Integer>>, loop<double, std::floor>},
    {"ceil", 1, loop<Integer, same<Integer>>, loop<double, std::ceil>},
    {"trunc", 1, loop<Integer, same<Integer>>, loop<double, std::trunc>},
    {"round", 1, loop<Integer, same<Integer>>, loop<double, std::nearbyint>},
    {"sqrt", 1, nullptr, loop<double, std::sqrt>},
    {"rsqrt", 1, nullptr, loop<double, inverse_root>},
    {"log", 1, nullptr, loop<double, std::log>},
    {"log2", 1, nullptr, loop<double, std::log2>},
    {"log10", 1, nullptr, loop<double, std::log10>},
    {"log1p", 1, nullptr, loop<double, std::log1p>},
    {"expm1", 1, nullptr, loop<double, std::expm1>},
    {"sin", 1, nullptr, loop<double, std::sin>},
    {"cos", 1, nullptr, loop<double, std::cos>},
    {"erf", 1, nullptr, loop<double, std::erf>},
    {"add", 2, loop<Integer, add<Integer>>, loop<double, add<double>>},
    {"sub", 2, loop<Integer, sub<Integer>>, loop<double, sub<double>>},
    {"mul", 2, loop<Integer, mul<Integer>>, loop<double, mul<double>>},
    {"div", 2, nullptr, loop<double, quotient>},
    {"floor_divide", 2, loop<Integer, floor_quotient>, loop<double, floor_quotient>},
    {"trunc_divide", 2, loop<Integer, truncating_quotient>, nullptr},
    {"remainder", 2, loop<Integer, remainder<Integer, truncating_remainder>>,
     loop<double, remainder<double, std::fmod>>},
    {"fmod", 2, loop<Integer, truncating_remainder>, loop<double, std::fmod>},
    {"pow", 2, loop<Integer, power>, loop<double, std::pow>},
    {"minimum", 2, loop<Integer, lower<Integer>>, loop<double, lower<double>>},
    {"maximum", 2, loop<Integer, higher<Integer>>, loop<double, higher<double>>},
    {"eq", 2, loop<Integer, equal<Integer>>, loop<double, equal<double>>},
    {"ne", 2, loop<Integer, unequal<Integer>>, loop<double, unequal<double>>},
    {"lt", 2, loop<Integer, less<Integer>>, loop<double, less<double>>},
    {"le", 2, loop<Integer, at_most<Integer>>, loop<double, at_most<double>>},
    {"and", 2, loop<Integer, both>, nullptr},
    {"or", 2, loop<Integer, either>, nullptr},
    {"xor", 2, loop<Integer, one_of>, nullptr},
    {"where", 3, choose<Integer>, choose<double>},
};

template <class T>
void apply_loop(Function::Loop<T> function, std::vector<TypedView> views) {
  for_each_run(std::move(views), 1, [function](const Runs& runs, int64_t count) {
    T values[kMostOperands][kLongestRun];
    for (int i = 0; i + 1 < runs.size(); ++i) load(runs[i], count, values[i]);
    function(values[0], values[1], values[2], count);
    store(values[0], count, runs.back());
  });
}

}  // namespace

const Function* function_named(std::string_view name) {
  const auto* found = std::find_if(std::begin(kFunctions), std::end(kFunctions),
                                   [name](const Function& own) { return name == own.name; });
  return found != std::end(kFunctions) ? found : nullptr;
}

const Function& identity() { return kFunctions[0]; }

void apply(const Function& function, std::vector<TypedView> views) {
  const bool has_reals = std::any_of(views.begin(), views.end() - 1,
                                     [](const TypedView& view) { return is_float(view.element); });
  if (!has_reals && function.on_integers != nullptr)
    return apply_loop(function.on_integers, std::move(views));
  if (function.on_reals == nullptr) refuse(Fault::kType, function.name, " takes only integers");
  apply_loop(function.on_reals, std::move(views));
}

void convert(const TypedView& from, const TypedView& to) {
  if (is_float(from.element) && is_float(to.element)) return elementwise::copy(from, to);
  apply(identity(), {from, to});
}

bool fits(const TypedView& integers, Element element) {
  std::atomic<bool> all_fit{true};
  for_each_run({integers}, 1, [&](const Runs& runs, int64_t count) {
    int64_t values[kLongestRun];
    int64_t narrowed[kLongestRun];
    int64_t widened[kLongestRun];
    const Run between{reinterpret_cast<char*>(narrowed), sizeof(int64_t), element};
    load(runs[0], count, values);
    store(values, count, between);
    load(between, count, widened);
    const bool has_wrapped =
        integers.element == Element::kUInt64 && *std::min_element(values, values + count) < 0;
    if (has_wrapped || !std::equal(values, values + count, widened)) all_fit = false;
  });
  return all_fit;
}

}  // namespace dnnact::general
