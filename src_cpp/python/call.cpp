#include "python/call.h"

#include "base/fixed_array.h"
#include "call/call.h"
#include "ops/product/packed_weight.h"
#include "python/gpu.h"
#include "python/outputs.h"
#include "python/packed.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

constexpr int kUsualCount = 4;
using Outputs = FixedArray<Output, kUsualCount>;

const View* view_of(const Array& array) { return array ? &array.view : nullptr; }

bool is_true(py::handle flag, const char* name) {
  if (flag.ptr() == Py_False) return false;
  const int truth = PyObject_IsTrue(flag.ptr());
  if (truth >= 0) return truth != 0;
  PyErr_Clear();
  refuse(Fault::kType, name, " must be True or False, got ", describe(flag));
}

py::tuple one_for_each(int count, py::handle value, const char* name) {
  if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) {
    py::tuple items(py::reinterpret_borrow<py::object>(value));
    if (items.size() == static_cast<size_t>(count)) return items;
  }
  refuse(Fault::kType, name, " must be ",
         count == 2 ? "a pair" : "a tuple of " + std::to_string(count),
         ", one for each gradient, got ", describe(value));
}

// The arrays of a call, and the key that they make.
class Operands {
 public:
  explicit Operands(const Call& call)
      : op(find_operation(call.name)),
        saved(call.saved.is_none() ? nullptr : &call.saved.cast<const PlanHandle&>()),
        key(op),
        seed(parse_parameters(call.parameters, key)),
        inputs(static_cast<int>(op.inputs.size())),
        kept(call.kept.is_none() ? 0 : op.kept) {
    if (saved != nullptr) key = saved->plan->key;
    if (saved == nullptr || !call.backend.is_none()) key.set_backend(parse_backend(call.backend));
    if (!PyTuple_Check(call.inputs.ptr()) || PyTuple_GET_SIZE(call.inputs.ptr()) != inputs.size())
      refuse(Fault::kType, "expected ", inputs.size(), " inputs");
    if (call.incoming && op.incoming == nullptr) refuse(Fault::kType, op.name, " has no backward");
    for (int i = 0; i < inputs.size(); ++i) {
      const py::handle object = PyTuple_GET_ITEM(call.inputs.ptr(), i);
      const Operation::Input& input = op.inputs[i];
      if (object.is_none() && (saved != nullptr || input.is_optional())) continue;
      inputs[i].is_mask = input.kind == Operation::Input::kMask;
      if (input.kind != Operation::Input::kPackable || !read_packed(object, inputs[i]))
        read(object, input.name, inputs[i]);
    }
    if (call.incoming) read(call.incoming, op.incoming, incoming);
    for (int i = 0; i < kept.size(); ++i) read(py::object(call.kept[py::int_(i)]), "kept", kept[i]);
    if (prototype_name_ == nullptr) prototype = &inputs[0];
    saved != nullptr ? check_against_forward() : complete_key();
  }

  const Operation& op;
  const PlanHandle* const saved;
  Key key;
  const uint64_t seed;
  FixedArray<Array, kUsualCount> inputs;
  FixedArray<Array, 1> kept;
  Array incoming;
  const Array* prototype = nullptr;  // results take its library and device

 private:
  void read(py::handle object, const char* name, Array& array) {
    read_array(object, name, array);
    if (array.view.is_number) return;
    if (prototype_name_ != nullptr)
      return check_same_place(array, name, *prototype, prototype_name_);
    prototype = &array;
    prototype_name_ = name;
  }

  void complete_key() {
    key.set_device(prototype->device);
    for (const Array& input : inputs)
      input ? key.add_input(input.view, packing_of(input.view)) : key.add_absent_input();
  }

  void check_against_forward() const {
    const Request& forward = saved->plan->request;
    if (forward.op != &op) refuse(Fault::kValue, "the saved plan is another operation's");
    if (prototype->device != forward.device)
      refuse(Fault::kValue, "the gradient is not on forward's device");
    for (int i = 0; i < inputs.size(); ++i) {
      const View& now = inputs[i].view;
      const InputSpec& then = forward.inputs[i];
      if (inputs[i] && packing_of(now) != then.packing)
        refuse(Fault::kValue, op.inputs[i].name, " is not packed as it was in forward");
      if (!inputs[i] || (now.shape == then.shape && now.dtype == then.dtype)) continue;
      refuse(Fault::kValue, op.inputs[i].name, " was ", name_of(then.dtype), then.shape,
             " in forward and is now ", name_of(now.dtype), now.shape);
    }
  }

  const char* prototype_name_ = nullptr;
};

calls::Backward backward_of(const Call& call, const Operands& operands) {
  calls::Backward backward{operands.incoming.view,
                           {},
                           is_true(call.from_output, "from_output"),
                           is_true(call.accumulate, "accumulate")};
  if (backward.accumulate && call.out.is_none()) refuse(Fault::kValue, "accumulate=True needs out");
  for (const Array& kept : operands.kept) backward.kept.push_back(&kept.view);
  return backward;
}

// Checks each `out`, and allocates the outputs that have none or that cannot be written directly.
void add_outputs(const Call& call, const Operands& operands, const Plan& plan,
                 const Outputs& outputs, calls::Call& core) {
  const auto add = [&](Output& output, py::handle out, const char* name) {
    if (!out.is_none()) output.accept(out, name, core.layout(), *operands.prototype);
    if (out.is_none() || core.needs_stand_in(output.given.view))
      allocate(core.layout(), *operands.prototype, output.fresh);
    core.add_output(view_of(output.given), view_of(output.fresh));
  };
  if (outputs.size() == 1) return add(outputs[0], call.out, "out");

  const py::object outs =
      call.out.is_none() ? py::object() : one_for_each(outputs.size(), call.out, "out");
  const py::object needs =
      call.incoming ? one_for_each(outputs.size(), call.needs, "needs") : py::object();
  for (int i = 0; i < outputs.size(); ++i) {
    if (needs && (!is_true(PyTuple_GET_ITEM(needs.ptr(), i), "needs") ||
                  !plan.request.inputs[i].is_present)) {
      core.add_output(nullptr, nullptr);
    } else if (outs) {
      add(outputs[i], PyTuple_GET_ITEM(outs.ptr(), i), ("out[" + std::to_string(i) + "]").c_str());
    } else {
      add(outputs[i], Py_None, "out");
    }
  }
}

void run_on_gpu(calls::Call& core, const Outputs& outputs, const Array& prototype) {
  Session session(prototype);
  for (const Output& output : outputs) {
    if (output.fresh && output.given && prototype.device != kHost) session.borrow(output.fresh);
  }
  core.run(&session);
  session.close();
}

}  // namespace

py::object run_call(const Call& call) {
  const Operands operands(call);
  const PlanHandle* saved = operands.saved;
  const std::shared_ptr<Cache> selected = saved != nullptr ? saved->cache : selected_cache();
  const calls::Lookup lookup(host(), selected ? *selected : *process_cache(), operands.key,
                             saved != nullptr ? &saved->plan : nullptr);
  const Plan& plan = *lookup.plan();
  SmallVector<const View*> inputs;
  for (const Array& input : operands.inputs) inputs.push_back(view_of(input));
  calls::Call core(host(), lookup, inputs, operands.seed);
  call.incoming ? core.choose_backward(backward_of(call, operands)) : core.choose_forward();
  const Outputs outputs(call.incoming ? operands.inputs.size()
                                      : 1 + (call.keeps ? operands.op.kept : 0));
  add_outputs(call, operands, plan, outputs, core);

  core.count();
  const Array& prototype = *operands.prototype;
  plan.backend == Backend::kCuda&& core.has_outputs() ? run_on_gpu(core, outputs, prototype)
                                                      : core.run();
  if (outputs.size() == 1) return outputs[0].finish(prototype);
  py::tuple all(outputs.size());
  for (int i = 0; i < outputs.size(); ++i)
    PyTuple_SET_ITEM(all.ptr(), i, outputs[i].finish(prototype).release().ptr());
  return std::move(all);
}

PlanHandle find_plan(const Call& call) { return plan_for(Operands(call).key); }

}  // namespace dnnact::python
