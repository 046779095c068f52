#include "call/call.h"

#include "base/errors.h"
#include "ops/elementwise/copy.h"

namespace dnnact::calls {

Call::Call(const Host& host, const Lookup& lookup, const SmallVector<const View*>& inputs,
           uint64_t seed)
    : host_(host), lookup_(lookup), plan_(*lookup.plan()) {
  arguments_.inputs = inputs;
  arguments_.seed = seed;
}

void Call::choose_forward() {
  lookup_.compile(arguments_.pass);
  sample_.emplace(lookup_.is_sampled());
}

void Call::choose_backward(const Backward& backward) {
  const Operation& op = plan_.key.op();
  if (backward.from_output && !op.has_from_output)
    refuse(Fault::kType, "from_output is not available for this operation");
  arguments_.pass = backward.from_output ? Pass::kFromOutput : Pass::kBackward;
  plan_.check(arguments_.pass);
  if (backward.incoming.shape != plan_.results[0].shape) {
    refuse(Fault::kValue, op.incoming, " has shape ", backward.incoming.shape,
           ", but the result has shape ", plan_.results[0].shape);
  }
  for (int i = 0; i < backward.kept.size(); ++i) {
    const Layout& layout = plan_.results[1 + i];
    if (backward.kept[i]->shape != layout.shape || backward.kept[i]->dtype != layout.dtype)
      refuse(Fault::kValue, "kept is not what forward gave");
  }
  arguments_.incoming = &backward.incoming;
  arguments_.kept = backward.kept;
  arguments_.accumulate = backward.accumulate;
  lookup_.compile(arguments_.pass);
  sample_.emplace(lookup_.is_sampled());
}

const Layout& Call::layout() const {
  return (arguments_.pass == Pass::kForward ? plan_.results : plan_.gradients)[given_.size()];
}

bool Call::needs_stand_in(const View& given) const {
  const int index = given_.size();
  for (int other = 0; other < index; ++other) {
    if (given_[other] != nullptr && share_bytes(given, *given_[other]))
      refuse(Fault::kValue, "out[", other, "] and out[", index, "] overlap");
  }
  const auto spoils = [&](const View* input, int position) {
    if (input == nullptr || input->is_number || input->packed != nullptr) return false;
    const bool is_in_place =
        same_elements(given, *input) && plan_.may_overwrite(arguments_.pass, index, position);
    return !is_in_place && share_bytes(given, *input);
  };
  for (int i = 0; i < arguments_.inputs.size(); ++i) {
    if (spoils(arguments_.inputs[i], i)) return true;
  }
  return spoils(arguments_.incoming, Plan::kIncomingInput);
}

void Call::add_output(const View* given, const View* fresh) {
  given_.push_back(given);
  arguments_.outputs.push_back(fresh != nullptr ? fresh : given);
}

void Call::count() const {
  lookup_.record(arguments_.pass == Pass::kForward ? Cache::Use::kForward : Cache::Use::kBackward);
}

bool Call::has_outputs() const {
  const auto& outputs = arguments_.outputs;
  return std::any_of(outputs.begin(), outputs.end(), [](const View* to) { return to != nullptr; });
}

void Call::run(cuda::Stream* stream) {
  arguments_.stream = stream;
  if (has_outputs())
    plan_.is_long(arguments_.pass) ? host_.run_long([this] { compute(); }) : compute();
  if (lookup_.is_sampled()) lookup_.charge(meter::costs);
}

// A fresh array may stand in for an `out`, or be an output that `accumulate` has no `out` for.
void Call::compute() const {
  const meter::Stopwatch stopwatch(&Costs::running);
  cuda::Stream* holder = plan_.request.device == kHost ? nullptr : arguments_.stream;
  const auto& targets = arguments_.outputs;
  for (int i = 0; i < targets.size() && arguments_.accumulate; ++i) {
    if (targets[i] == given_[i]) continue;
    given_[i] != nullptr ? elementwise::copy(*given_[i], *targets[i], holder)
                         : elementwise::fill_with_zeros(*targets[i], holder);
  }
  plan_.run(arguments_);
  for (int i = 0; i < targets.size(); ++i) {
    if (given_[i] != nullptr && targets[i] != given_[i])
      elementwise::copy(*targets[i], *given_[i], holder);
  }
}

}  // namespace dnnact::calls
