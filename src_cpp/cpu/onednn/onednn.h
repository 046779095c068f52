// oneDNN's primitives as a tile engine.
#pragma once

#include <string>

#include "cpu/loop.h"

namespace dnnact::cpu::onednn {

// Empty in a build without oneDNN.
std::string version();
// Must precede the first primitive.
void cap_isa(const std::string& isa);

bool has_primitive(const Operation& op);
// Builds or shares the plan's forward primitives. An UnsupportedError says why oneDNN cannot.
Route prepare(const Plan& plan);
// The engine for a pass; backward's primitives are built on first use.
const TileEngine& engine(const Prepared& prepared, Pass pass);

}  // namespace dnnact::cpu::onednn
