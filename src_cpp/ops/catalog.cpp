#include "ops/catalog.h"

#include <algorithm>

#include "ops/attention/operations.h"
#include "ops/conv/operations.h"
#include "ops/elementwise/operations.h"
#include "ops/linear/operations.h"
#include "ops/pooling/operations.h"
#include "ops/rotary/operations.h"
#include "ops/rowwise/operations.h"

namespace dnnact {

const std::vector<Operation>& catalog() {
  static const auto& all = *[] {
    auto* operations = new std::vector<Operation>;
    elementwise::add_operations(*operations);
    linear::add_operations(*operations);
    conv::add_operations(*operations);
    rowwise::add_operations(*operations);
    attention::add_operations(*operations);
    pooling::add_operations(*operations);
    rotary::add_operations(*operations);
    return operations;
  }();
  return all;
}

const Operation* operation_named(const std::string& name) {
  const auto is_named = [&name](const Operation& op) { return op.name == name; };
  const auto found = std::find_if(catalog().begin(), catalog().end(), is_named);
  return found != catalog().end() ? &*found : nullptr;
}

}  // namespace dnnact
