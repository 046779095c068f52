#include "python/call.h"

#include <optional>

#include "base/fixed_array.h"
#include "ops/elementwise/copy.h"
#include "python/gpu.h"
#include "python/outputs.h"
#include "python/packed.h"
#include "python/parameters.h"
#include "runtime/openmp.h"

namespace dnnact::python {
namespace {

constexpr int kUsualCount = 4;
using Outputs = FixedArray<Output, kUsualCount>;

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
      if (object.is_none() && (saved != nullptr || input.kind == Operation::Input::kOptional))
        continue;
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
      input ? key.add_input(input.view, input.view.packed != nullptr) : key.add_absent_input();
  }

  void check_against_forward() const {
    const Request& forward = saved->plan->request;
    if (forward.op != &op) refuse(Fault::kValue, "the saved plan is another operation's");
    if (prototype->device != forward.device)
      refuse(Fault::kValue, "the gradient is not on forward's device");
    for (int i = 0; i < inputs.size(); ++i) {
      const View& now = inputs[i].view;
      const InputSpec& then = forward.inputs[i];
      if (!inputs[i] || (now.shape == then.shape && now.dtype == then.dtype)) continue;
      refuse(Fault::kValue, op.inputs[i].name, " was ", name_of(then.dtype), then.shape,
             " in forward and is now ", name_of(now.dtype), now.shape);
    }
  }

  const char* prototype_name_ = nullptr;
};

void choose_backward_pass(const Call& call, const Operands& operands, const Plan& plan,
                          Arguments& arguments) {
  const bool from_output = is_true(call.from_output, "from_output");
  if (from_output && !operands.op.has_from_output)
    refuse(Fault::kType, "from_output is not available for this operation");
  arguments.pass = from_output ? Pass::kFromOutput : Pass::kBackward;
  plan.check(arguments.pass);
  arguments.accumulate = is_true(call.accumulate, "accumulate");
  if (arguments.accumulate && call.out.is_none())
    refuse(Fault::kValue, "accumulate=True needs out");
  arguments.incoming = &operands.incoming.view;
  if (arguments.incoming->shape != plan.results[0].shape) {
    refuse(Fault::kValue, operands.op.incoming, " has shape ", arguments.incoming->shape,
           ", but the result has shape ", plan.results[0].shape);
  }
  for (const Array& kept : operands.kept) {
    const Layout& layout = plan.results[1 + arguments.kept.size()];
    if (kept.view.shape != layout.shape || kept.view.dtype != layout.dtype)
      refuse(Fault::kValue, "kept is not what forward gave");
    arguments.kept.push_back(&kept.view);
  }
}

// Checks each `out`, and allocates the outputs that have none or that cannot be written directly.
void prepare_outputs(const Call& call, const Operands& operands, const Plan& plan, Pass pass,
                     const Outputs& outputs) {
  const auto prepare = [&](int index, py::handle out, const char* name) {
    const Layout& layout = (pass == Pass::kForward ? plan.results : plan.gradients)[index];
    Output& output = outputs[index];
    if (out.is_none()) return allocate(layout, *operands.prototype, output.fresh);
    output.accept(out, name, layout, *operands.prototype);
    const View& given = output.given.view;
    const auto is_spoilt = [&](const Array& input, int position) {
      if (!input || input.view.is_number || input.view.packed != nullptr) return false;
      return !(same_elements(given, input.view) && plan.may_overwrite(pass, index, position)) &&
             share_bytes(given, input.view);
    };
    bool spoils = is_spoilt(operands.incoming, Plan::kIncomingInput);
    for (int i = 0; i < operands.inputs.size(); ++i)
      spoils = spoils || is_spoilt(operands.inputs[i], i);
    if (spoils) allocate(layout, *operands.prototype, output.fresh);
  };
  if (outputs.size() == 1) return prepare(0, call.out, "out");

  const py::object outs =
      call.out.is_none() ? py::object() : one_for_each(outputs.size(), call.out, "out");
  const py::object needs =
      call.incoming ? one_for_each(outputs.size(), call.needs, "needs") : py::object();
  for (int i = 0; i < outputs.size(); ++i) {
    if (needs &&
        (!is_true(PyTuple_GET_ITEM(needs.ptr(), i), "needs") || !plan.request.inputs[i].is_present))
      continue;
    if (!outs) {
      prepare(i, Py_None, "out");
      continue;
    }
    prepare(i, PyTuple_GET_ITEM(outs.ptr(), i), ("out[" + std::to_string(i) + "]").c_str());
    for (int j = 0; j < i && outputs[i].given; ++j) {
      if (outputs[j].given && share_bytes(outputs[i].given.view, outputs[j].given.view))
        refuse(Fault::kValue, "out[", j, "] and out[", i, "] overlap");
    }
  }
}

// A fresh array may stand in for an `out`, or be an output that `accumulate` has no `out` for.
void compute(const Plan& plan, const Arguments& arguments, const Outputs& outputs) {
  cuda::Stream* holder = plan.request.device == kHost ? nullptr : arguments.stream;
  // A short call takes less than handing over the GIL and getting it back.
  const bool is_long = plan.is_long(arguments.pass);
  if (is_long && is_torch_loaded()) openmp::expect_teams();
  const ReleasedGil released(is_long);
  const meter::Stopwatch stopwatch(&Costs::running);
  for (const Output& output : outputs) {
    if (!arguments.accumulate || !output.fresh) continue;
    output.given ? elementwise::copy(output.given.view, output.fresh.view, holder)
                 : elementwise::fill_with_zeros(output.fresh.view, holder);
  }
  plan.run(arguments);
  for (const Output& output : outputs) {
    if (output.fresh && output.given)
      elementwise::copy(output.fresh.view, output.given.view, holder);
  }
}

void compute_on_gpu(const Plan& plan, Arguments& arguments, const Outputs& outputs,
                    const Array& prototype) {
  Session session(prototype);
  for (const Output& output : outputs) {
    if (output.fresh && output.given && prototype.device != kHost) session.borrow(output.fresh);
  }
  arguments.stream = &session;
  compute(plan, arguments, outputs);
  session.close();
}

}  // namespace

py::object run_call(const Call& call) {
  const Operands operands(call);
  const Lookup lookup(operands.key, operands.saved);
  const Plan& plan = lookup.plan();
  Arguments arguments;
  arguments.seed = operands.seed;
  for (const Array& input : operands.inputs)
    arguments.inputs.push_back(input ? &input.view : nullptr);
  if (call.incoming) {
    choose_backward_pass(call, operands, plan, arguments);
    lookup.compile(arguments.pass);
  }
  const meter::Sample sample(lookup.is_sampled());
  const Outputs outputs(call.incoming ? operands.inputs.size()
                                      : 1 + (call.keeps ? operands.op.kept : 0));
  prepare_outputs(call, operands, plan, arguments.pass, outputs);
  for (const Output& output : outputs)
    arguments.outputs.push_back(output ? &output.target() : nullptr);

  // Nothing refuses the call from here on.
  lookup.record(call.incoming ? Cache::Use::kBackward : Cache::Use::kForward);
  const Array& prototype = *operands.prototype;
  if (std::any_of(outputs.begin(), outputs.end(), [](const Output& o) { return bool{o}; })) {
    plan.backend == Backend::kCuda ? compute_on_gpu(plan, arguments, outputs, prototype)
                                   : compute(plan, arguments, outputs);
  }
  if (lookup.is_sampled()) lookup.charge(meter::costs);
  if (outputs.size() == 1) return outputs[0].finish(prototype);
  py::tuple all(outputs.size());
  for (int i = 0; i < outputs.size(); ++i)
    PyTuple_SET_ITEM(all.ptr(), i, outputs[i].finish(prototype).release().ptr());
  return std::move(all);
}

PlanHandle find_plan(const Call& call) { return Lookup(Operands(call).key, nullptr).handle(); }

}  // namespace dnnact::python
