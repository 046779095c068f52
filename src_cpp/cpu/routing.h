// Which CPU backend runs a plan.
#pragma once

#include "cpu/loop.h"

namespace dnnact::cpu {

Route choose_route(const Plan& plan);
// Null where the vector kernel runs the pass. Refuses a pass that a named backend lacks.
const TileEngine* engine_for(const Plan& plan, Pass pass);

}  // namespace dnnact::cpu
