// Takes this folder's place where the build found no oneDNN.
#include "base/errors.h"
#include "onednn/library.h"
#include "ops/conv/plan.h"

namespace dnnact::conv {

std::unique_ptr<Plan> onednn_plan(const Key& /*key*/, Problem&& /*problem*/) {
  refuse(Fault::kUnsupported, onednn::kAbsent);
}

}  // namespace dnnact::conv
