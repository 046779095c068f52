#include "ops/attention/problem.h"

#include <cmath>

#include "base/errors.h"

namespace dnnact::attention {
namespace {

void check_shapes(const Dims& query, const Dims& key, const Dims& value) {
  const auto require = [&](bool holds, const char* rule) {
    if (!holds)
      refuse(Fault::kValue, rule, ", but query has shape ", query, ", key ", key, " and value ",
             value);
  };
  const int rank = query.size();
  require(rank >= 2 && key.size() == rank && value.size() == rank,
          "the arrays need the same number of axes, at least two");
  require(query.back() == key.back(), "query and key need the same last axis");
  require(std::equal(key.begin(), key.end() - 1, value.begin()),
          "key and value may differ only in their last axis");
  if (rank == 2) return;
  require(std::equal(query.begin(), query.end() - 3, key.begin()),
          "the axes before the heads must be equal");
  const int64_t heads = query[rank - 3];
  const int64_t key_heads = key[rank - 3];
  require(key_heads == 0 ? heads == 0 : heads % key_heads == 0,
          "the number of key's heads must divide that of query's");
}

void check_mask(const Dims& mask, const Dims& scores) {
  const int missing = scores.size() - mask.size();
  bool fits = missing >= 0;
  for (int axis = 0; fits && axis < mask.size(); ++axis)
    fits = mask[axis] == 1 || mask[axis] == scores[missing + axis];
  if (!fits)
    refuse(Fault::kValue, "mask of shape ", mask, " does not broadcast to the scores' shape ",
           scores);
}

}  // namespace

Problem::Problem(const Request& request)
    : dtype(request.inputs[kQuery].dtype), causal(request.parameters[0][0] != 0) {
  if (request.backend == Backend::kCuda || request.device != kHost)
    refuse(Fault::kUnsupported, "it runs on the CPU only, for now");
  if (request.backend == Backend::kOneDnn)
    refuse(Fault::kUnsupported, "backend 'onednn' has no attention; use 'auto' or 'simd'");
  const InputSpec& key = request.inputs[kKey];
  const InputSpec& value = request.inputs[kValue];
  Dims shape = request.inputs[kQuery].shape;
  check_shapes(shape, key.shape, value.shape);
  if (key.dtype != dtype || value.dtype != dtype) {
    refuse(Fault::kType, "query, key and value need one dtype, got ", name_of(dtype), ", ",
           name_of(key.dtype), " and ", name_of(value.dtype));
  }
  element_count(shape);
  element_count(key.shape);
  const int rank = shape.size();
  outer_rank = std::max(rank - 3, 0);
  for (int axis = 0; axis < rank - 2; ++axis) items *= key.shape[axis];
  if (rank > 2 && items > 0) {
    key_heads = key.shape[rank - 3];
    sharing = shape[rank - 3] / key_heads;
  }
  queries = shape[rank - 2];
  keys = key.shape[rank - 2];
  depth = shape.back();
  value_depth = value.shape.back();
  shape.back() = keys;
  if (request.inputs[kMask].is_present) check_mask(request.inputs[kMask].shape, shape);

  const Value& given = request.parameters[1];
  scale = given.empty() ? 1 / std::sqrt(std::max<double>(static_cast<double>(depth), 1))
                        : real_of(given);
  if (!std::isfinite(dtype == DType::kFloat64 ? scale : static_cast<float>(scale)))
    refuse(Fault::kValue, "scale must be a finite ", name_of(compute_type(dtype)), ", got ", scale);
}

}  // namespace dnnact::attention
