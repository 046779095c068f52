// Attention's shape rule.
#pragma once

#include "cache/key.h"

namespace dnnact::attention {

enum Input : uint8_t { kQuery, kKey, kValue, kMask };

// A request that makes sense. An item is one head of the keys, with all the queries that share it.
struct Problem {
  explicit Problem(const Request& request);

  int64_t rows() const { return sharing * queries; }

  DType dtype;
  int outer_rank;  // the axes before the heads'
  int64_t items = 1;
  int64_t key_heads = 1;
  int64_t sharing = 1;  // query heads for each key head
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  bool causal;
  double scale;
};

}  // namespace dnnact::attention
