// Takes this folder's place where the build found no oneDNN.
#include "base/errors.h"
#include "onednn/library.h"
#include "ops/linear/plan.h"

namespace dnnact::linear {

std::unique_ptr<Plan> onednn_plan(const Key& /*key*/, Problem&& /*problem*/) {
  refuse(Fault::kUnsupported, onednn::kAbsent);
}

const char* why_not_onednn(const Problem& /*problem*/) { return onednn::kAbsent; }

}  // namespace dnnact::linear
