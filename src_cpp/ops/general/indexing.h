// Looking items up in a table, for embeddings, `index` and `gather`.
#pragma once

#include <vector>

#include "base/element.h"

namespace dnnact::general {

// The views have the shape of the positions. At each, the indices move on from where `table` is
// along their axes, and `item_bytes` are copied from there to `out`.
struct Lookup {
  struct Axis {
    TypedView indices;
    int64_t size;
    int64_t stride;  // of the table, in bytes
  };

  TypedView table;
  TypedView out;
  std::vector<Axis> axes;
  int64_t item_bytes;
  bool counts_from_end;  // if an index is negative
};

// Throws std::out_of_range for an index outside its axis.
void look_up(const Lookup& lookup);

}  // namespace dnnact::general
