// Copies between arrays that are dense along different axes, which a loop over elements does
// slowly.
#pragma once

#include "base/view.h"

namespace dnnact::elementwise {

// Returns false, with nothing done, for any other copy.
bool try_transposing(const View& from, const View& to, bool on_team);

}  // namespace dnnact::elementwise
