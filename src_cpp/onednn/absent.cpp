// Takes oneDNN's place where the build found none.
#include "onednn/library.h"

namespace dnnact::onednn {

std::string version() { return {}; }

Features features() { return {}; }

bool takes_any_padding() { return false; }

void cap_isa(const std::string& /*isa*/) {}

void stop_compiling() {}

}  // namespace dnnact::onednn
