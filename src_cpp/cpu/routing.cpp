#include "cpu/routing.h"

#include <algorithm>
#include <initializer_list>

#include "core/errors.h"
#include "cpu/isa.h"
#include "cpu/onednn/onednn.h"

namespace dnnact::cpu {
namespace {

// The table behind `auto`, from `python -m bench.checks routing`. oneDNN keeps the forward pass of
// exact operations, where both backends give the same bits and so the size may decide.
constexpr int64_t kFewestForOneDnn = int64_t{1} << 20;
constexpr int64_t kMostForOneDnn = int64_t{1} << 21;

bool is_one_of(const std::string& name, std::initializer_list<const char*> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

const char* why_not_onednn(const Plan& plan) {
  const Operation& op = *plan.key.op;
  if (plan.compute == DType::kFloat64) return "oneDNN has no float64";
  if (!onednn::has_primitive(op)) return "oneDNN has no JIT kernel for it";
  if (is_one_of(op.name, {"gelu", "softplus", "log_sigmoid", "mish", "elu"})) {
    return "oneDNN loses its tail";
  }
  if (op.name == "round") return "oneDNN measures slower";
  if (!is_one_of(op.name, {"abs", "square", "sqrt", "add", "sub", "mul", "div"})) {
    return "oneDNN needs a check for NaN and extremes, which makes it slower";
  }
  for (int i = 0; i < op.input_count(); ++i) {
    const InputKey& input = plan.key.inputs[i];
    if (input.shape != plan.domain) return "oneDNN is slower on a broadcast operand";
    if (input.dtype != DType::kFloat32) return "oneDNN is slower on halves, which it cannot read";
  }
  if (plan.count < kFewestForOneDnn) return "oneDNN's cost per call shows at this size";
  if (plan.count > kMostForOneDnn) return "oneDNN has no streaming stores, which pay at this size";
  return nullptr;
}

Route vector_route(std::string reason) {
  return {Backend::kSimd, std::string("simd:") + isa_name(), std::move(reason), nullptr};
}

}  // namespace

Route choose_route(const Plan& plan) {
  constexpr const char* kRequested = "requested by name";
  if (plan.key.backend == Backend::kSimd) return vector_route(kRequested);
  if (plan.key.backend == Backend::kOneDnn) {
    Route route = onednn::prepare(plan);
    route.reason = kRequested;
    return route;
  }
  if (const char* reason = why_not_onednn(plan)) return vector_route(reason);
  try {
    Route route = onednn::prepare(plan);
    if (route.implementation.rfind("jit", 0) != 0)
      return vector_route("oneDNN has no JIT kernel here");
    route.reason = "oneDNN is exact and as fast in forward; backward runs on simd";
    return route;
  } catch (const Error& error) {
    return vector_route(error.what());
  }
}

const TileEngine* engine_for(const Plan& plan, Pass pass) {
  if (plan.route.backend != Backend::kOneDnn) return nullptr;
  if (plan.key.backend == Backend::kAuto && pass != Pass::kForward) return nullptr;
  return &onednn::engine(*plan.route.prepared, pass);
}

}  // namespace dnnact::cpu
