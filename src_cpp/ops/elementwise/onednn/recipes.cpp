#include "ops/elementwise/onednn/recipes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/elementwise/formulas/list.h"
#include "runtime/isa.h"

namespace dnnact::elementwise {
namespace {

// The words in which a formula's `onednn` answers. It comes as a template argument, so that the
// formulas need no header of oneDNN's or of the standard library's.
struct Vocabulary {
  using Algorithm = dnnl::algorithm;
  using Range = std::optional<Trust>;

  struct Answer : Recipe {
    Range trust_in_x() const { return trust[kInX]; }
    Answer losing_tail() {
      loses_tail = true;
      return *this;
    }
    // oneDNN multiplies by a zero slope, which turns an infinite gradient into NaN.
    Answer with_zero_slopes(const Vocabulary& pass) {
      if (!pass.forward) trust[kIncoming] = kFinite;
      return *this;
    }
  };

  bool forward;
  bool from_output;
  bool has_fma;

  static constexpr Range kAnything{};
  static constexpr Range kNotNan = Trust{-INFINITY, INFINITY};
  static constexpr Range kFinite = Trust{-FLT_MAX, FLT_MAX};
  // Under flushing a subnormal would land on the wrong side of a kink.
  static constexpr Range kNormal = Trust{-FLT_MAX, FLT_MAX, FLT_MIN};
  // oneDNN's transcendental kernels are accurate here, and its intermediate values stay finite.
  static constexpr Range kModerate = Trust{-10, 10};

  static Range between(float low, float high) { return Trust{low, high}; }
  // The x for which scale * x lies in [low, high].
  static Range scaled(float low, float high, float scale) {
    if (scale == 0) return kFinite;
    return between(max(-FLT_MAX, min(low / scale, high / scale)),
                   min(FLT_MAX, max(low / scale, high / scale)));
  }
  // Without the nonzero magnitudes in [least, most).
  static Range except_sizes(const Range& range, float least, float most) {
    const Trust whole = range.value_or(Trust{-INFINITY, INFINITY});
    return Trust{whole.low, whole.high, most, least};
  }

  static Answer none() { return {}; }
  static Answer eltwise(Algorithm algorithm, Range x, float alpha = 0, float beta = 0) {
    return {{Recipe::Family::kEltwise, algorithm, alpha, beta, {kAnything, x, kAnything}}};
  }
  static Answer binary(Algorithm algorithm, Range both) {
    return {{Recipe::Family::kBinary, algorithm, 0, 0, {kAnything, both, both}}};
  }
  static Answer prelu(Range both) {
    return {{Recipe::Family::kPrelu, Algorithm::undef, 0, 0, {kAnything, both, both}}};
  }

  static float abs(float x) { return std::abs(x); }
  static float exp2(float x) { return std::exp2(x); }
  static float min(float a, float b) { return std::min(a, b); }
  static float max(float a, float b) { return std::max(a, b); }
};

template <class F>
Recipe ask(float first, float second, const Vocabulary& pass) {
  return formulas::bind<F>(first, second).onednn(pass);
}

template <class... F>
auto asker(int row, formulas::List<F...> /*formulas*/) {
  static constexpr Recipe (*kAskers[])(float, float, const Vocabulary&) = {ask<F>...};
  return kAskers[row];
}

dnnl::algorithm from_output_algorithm(dnnl::algorithm algorithm) {
  using Algorithm = dnnl::algorithm;
  switch (algorithm) {
    case Algorithm::eltwise_relu:
      return Algorithm::eltwise_relu_use_dst_for_bwd;
    case Algorithm::eltwise_elu:
      return Algorithm::eltwise_elu_use_dst_for_bwd;
    case Algorithm::eltwise_logistic:
      return Algorithm::eltwise_logistic_use_dst_for_bwd;
    case Algorithm::eltwise_tanh:
      return Algorithm::eltwise_tanh_use_dst_for_bwd;
    case Algorithm::eltwise_sqrt:
      return Algorithm::eltwise_sqrt_use_dst_for_bwd;
    default:
      return Algorithm::eltwise_exp_use_dst_for_bwd;
  }
}

}  // namespace

Recipe find_recipe(const FormulaInfo& formula, const Reals& reals, Pass pass) {
#ifdef __x86_64__
  const bool has_fma = chosen_isa != Isa::kBaseline;
#else
  const bool has_fma = true;
#endif
  Recipe recipe = asker(formula.row, formulas::All<float>{})(
      static_cast<float>(reals[0]), static_cast<float>(reals[1]),
      {pass == Pass::kForward, pass == Pass::kFromOutput, has_fma});
  if (pass == Pass::kFromOutput) recipe.algorithm = from_output_algorithm(recipe.algorithm);
  return recipe;
}

}  // namespace dnnact::elementwise
