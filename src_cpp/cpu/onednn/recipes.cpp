#include "cpu/onednn/recipes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/errors.h"
#include "core/job.h"
#include "cpu/isa.h"

namespace dnnact::cpu::onednn {
namespace {

using Algorithm = dnnl::algorithm;
using Range = std::optional<Trust>;

constexpr Range kAnything;
constexpr Trust kNotNan{-INFINITY, INFINITY, 0};
constexpr Trust kFinite{-FLT_MAX, FLT_MAX, 0};
// Under flushing a subnormal would land on the wrong side of a kink.
constexpr Trust kNormal{-FLT_MAX, FLT_MAX, FLT_MIN};
// oneDNN's transcendental kernels are accurate here, and its intermediate values stay finite.
constexpr Trust kModerate{-10, 10, 0};
constexpr Trust kDoubles{-FLT_MAX / 2, FLT_MAX / 2, 0};  // without overflow
constexpr Trust kOrdinary{-1e15F, 1e15F, 1e-15F};

Recipe eltwise(Algorithm algorithm, Range range, float alpha = 0, float beta = 0) {
  return {Family::kEltwise, algorithm, alpha, beta, {kAnything, range, kAnything}};
}

Recipe binary(Algorithm algorithm, Range range) {
  return {Family::kBinary, algorithm, 0, 0, {kAnything, range, range}};
}

// The x for which beta * x lies in [low, high].
Trust scaled(float low, float high, float beta) {
  if (beta == 0) return kFinite;
  return {std::max(-FLT_MAX, std::min(low / beta, high / beta)),
          std::min(FLT_MAX, std::max(low / beta, high / beta)), 0};
}

// oneDNN may round the product before a large shift cancels it.
Trust line_range(float scale, float shift) {
  return std::abs(shift) > 16 ? scaled(-std::abs(shift) / 2, std::abs(shift) / 2, scale) : kFinite;
}

// exp(x) - 1 cancels near 0, and a large alpha magnifies that.
Trust elu_range(float alpha) {
  return {-10, 10, std::abs(alpha) > 8 ? 0.25F : alpha == 1 ? 0 : FLT_MIN};
}

// Far from 1 the rounding of the exponent shows, and backward divides by x.
Trust pow_range(float exponent) {
  const float reach = std::exp2(std::min(10.0F, 20 / std::max(1.0F, std::abs(exponent))));
  const bool polynomial = exponent >= 1 && exponent == std::nearbyint(exponent);
  return {polynomial ? -reach : 1 / reach, reach, 1 / reach};
}

// Without FMA its absolute error is 6e-6, which is too much near 1.
Trust log_range() {
  if (std::string(isa_name()) == "sse2") return {FLT_MIN, FLT_MAX, 4, 0.25F};
  return {FLT_MIN, FLT_MAX};
}

// oneDNN rounds alpha * x + beta before it compares, which moves the kinks by an ulp.
Trust away_from_kinks(float alpha, float beta) {
  const float margin = 1e-6F * (1 + std::abs(beta));
  if (beta != 0.5F || alpha == 0)
    return scaled(margin - beta, std::max(1 - beta - margin, margin - beta), alpha);
  return {-FLT_MAX, FLT_MAX, (0.5F + margin) / std::abs(alpha), (0.5F - margin) / std::abs(alpha)};
}

std::optional<Recipe> look_up(const Operation& op, float p, float q, Pass pass) {
  const std::string& name = op.name;
  const bool forward = pass == Pass::kForward;
  // From the output, these gradients are plain arithmetic.
  const Range transcendental = pass == Pass::kFromOutput ? kAnything : kModerate;
  const Trust leaky = forward ? kFinite : kNormal;
  // Where the slope is zero oneDNN multiplies by it, which turns an infinite gradient into NaN.
  const auto flat = [forward](Recipe recipe) {
    if (!forward) recipe.trust[kIncoming] = kFinite;
    return recipe;
  };
  if (name == "relu") return flat(eltwise(Algorithm::eltwise_relu, forward ? kNotNan : kAnything));
  if (name == "leaky_relu") return eltwise(Algorithm::eltwise_relu, leaky, p);
  if (name == "rrelu" && !op.is_variant) {
    return eltwise(Algorithm::eltwise_relu, leaky, p / 2 + q / 2);
  }
  if (name == "relu6")
    return flat(eltwise(Algorithm::eltwise_clip_v2, forward ? kFinite : kAnything, 0, 6));
  if (name == "clip") return flat(eltwise(Algorithm::eltwise_clip_v2, kFinite, p, q));
  if (name == "elu") return eltwise(Algorithm::eltwise_elu, elu_range(p), p);
  if (name == "gelu") {
    return eltwise(op.is_variant ? Algorithm::eltwise_gelu_tanh : Algorithm::eltwise_gelu_erf,
                   kModerate);
  }
  if (name == "silu") return eltwise(Algorithm::eltwise_swish, scaled(-10, 10, p), p);
  if (name == "softplus") {
    // Dividing by a small beta magnifies the absolute error of the left tail.
    return eltwise(Algorithm::eltwise_soft_relu, scaled(std::abs(p) < 0.5F ? -1 : -10, 10, p), p);
  }
  if (name == "log_sigmoid") return eltwise(Algorithm::eltwise_soft_relu, kModerate, -1);
  if (name == "mish") return eltwise(Algorithm::eltwise_mish, kModerate);
  if (name == "sigmoid") return eltwise(Algorithm::eltwise_logistic, transcendental);
  if (name == "tanh") return eltwise(Algorithm::eltwise_tanh, transcendental);
  if (name == "exp") return eltwise(Algorithm::eltwise_exp, transcendental);
  if (name == "log") return eltwise(Algorithm::eltwise_log, log_range());
  if (name == "hardswish") {
    const Trust range = forward ? kFinite : away_from_kinks(1.0F / 6, 0.5F);
    return flat(eltwise(Algorithm::eltwise_hardswish, range, 1.0F / 6, 0.5F));
  }
  if (name == "hardsigmoid") {
    const Trust range = forward ? line_range(p, q) : away_from_kinks(p, q);
    return flat(eltwise(Algorithm::eltwise_hardsigmoid, range, p, q));
  }
  if (name == "abs") return flat(eltwise(Algorithm::eltwise_abs, kAnything));
  if (name == "square") return eltwise(Algorithm::eltwise_square, forward ? kAnything : kDoubles);
  if (name == "sqrt") return eltwise(Algorithm::eltwise_sqrt, kAnything);
  if (name == "round") {  // oneDNN has no backward for it; a level line has the same one
    return flat(eltwise(forward ? Algorithm::eltwise_round : Algorithm::eltwise_linear, kAnything));
  }
  if (name == "reciprocal") return eltwise(Algorithm::eltwise_pow, kOrdinary, 1, -1);
  if (name == "pow") return flat(eltwise(Algorithm::eltwise_pow, pow_range(p), 1, p));
  if (name == "affine")
    return eltwise(Algorithm::eltwise_linear, forward ? line_range(p, q) : kAnything, p, q);
  if (name == "add") return binary(Algorithm::binary_add, kAnything);
  if (name == "sub") return binary(Algorithm::binary_sub, kAnything);
  if (name == "mul") return binary(Algorithm::binary_mul, kAnything);
  if (name == "div") return binary(Algorithm::binary_div, kAnything);
  if (name == "maximum") return binary(Algorithm::binary_max, kNotNan);
  if (name == "minimum") return binary(Algorithm::binary_min, kNotNan);
  if (name == "prelu") return flat({Family::kPrelu, {}, 0, 0, {kAnything, kFinite, kFinite}});
  return std::nullopt;
}

Algorithm from_output_algorithm(Algorithm algorithm) {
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

bool has_recipe(const Operation& op) { return look_up(op, 1, 1, Pass::kForward).has_value(); }

Recipe find_recipe(const Operation& op, const Reals& reals, Pass pass) {
  std::optional<Recipe> found =
      look_up(op, static_cast<float>(reals[0]), static_cast<float>(reals[1]), pass);
  if (!found) {
    refuse(Fault::kUnsupported, "oneDNN has no primitive for ", op.is_variant ? "seeded " : "",
           op.name);
  }
  if (pass != Pass::kForward && found->family == Family::kBinary) {
    refuse(Fault::kUnsupported, "oneDNN's binary primitive has no backward pass");
  }
  if (pass == Pass::kFromOutput) found->algorithm = from_output_algorithm(found->algorithm);
  return *found;
}

}  // namespace dnnact::cpu::onednn
