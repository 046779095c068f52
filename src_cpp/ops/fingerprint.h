// A quick way to notice that a weight was written to behind its library's back.
#pragma once

#include <string>

#include "base/view.h"

namespace dnnact {

// Appends the array's address and layout, and some of its values: all of a vector's, and otherwise
// one whole row and the start of a few others. So it differs after any write to every row.
void append_fingerprint(const View& view, std::string& bytes);

}  // namespace dnnact
