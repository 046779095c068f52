// Takes oneDNN's place where the build found none.
#include "core/errors.h"
#include "cpu/onednn/onednn.h"

namespace dnnact::cpu::onednn {

constexpr const char* kAbsent = "this build of dnnact has no oneDNN";

std::string version() { return {}; }

void cap_isa(const std::string& /*isa*/) {}

bool has_primitive(const Operation& /*op*/) { return false; }

Route prepare(const Plan& /*plan*/) { refuse(Fault::kUnsupported, kAbsent); }

const TileEngine& engine(const Prepared& /*prepared*/, Pass /*pass*/) {
  refuse(Fault::kUnsupported, kAbsent);
}

}  // namespace dnnact::cpu::onednn
