#include "python/call.h"

#include "cpu/openmp.h"
#include "cpu/routing.h"
#include "ops/random.h"
#include "python/gpu.h"
#include "python/outputs.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

bool is_true(py::handle flag, const char* name) {
  if (flag.ptr() == Py_False) return false;
  const int truth = PyObject_IsTrue(flag.ptr());
  if (truth >= 0) return truth != 0;
  PyErr_Clear();
  refuse(Fault::kType, name, " must be True or False, got ", describe(flag));
}

py::tuple as_pair(py::handle value, const char* name) {
  if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) {
    const py::tuple pair(py::reinterpret_borrow<py::object>(value));
    if (pair.size() == 2) return pair;
  }
  refuse(Fault::kType, name, " must be a pair, one for each gradient, got ", describe(value));
}

class Call {
 public:
  explicit Call(const Request& request) : request_(request) {}

  // Returns the library whose autograd must take the call over, if there is one.
  py::handle read_arguments() {
    const Operation& op = find_operation(request_.name);
    if (!request_.pin.is_none()) pin_ = request_.pin.cast<const Pin*>();
    if (pin_ != nullptr) key_ = pin_->plan->key;
    seed_ = parse_parameters(op, request_.parameters, key_);
    if (pin_ == nullptr || !request_.backend.is_none())
      key_.backend = parse_backend(request_.backend);
    if (!PyTuple_Check(request_.inputs.ptr()) ||
        PyTuple_GET_SIZE(request_.inputs.ptr()) != op.input_count()) {
      refuse(Fault::kType, "expected ", op.input_count(), " inputs");
    }
    py::handle recorder;
    for (int slot : {kInX, kInY, kIncoming}) {
      const py::handle object = argument(slot);
      if (!object || (pin_ != nullptr && slot != kIncoming && object.is_none())) continue;
      if (!read_array(object, name_of_slot(slot), arrays_[slot])) recorder = arrays_[slot].library;
    }
    if (!recorder) complete_key();
    return recorder;
  }

  Pin pin() const { return Lookup(key_, nullptr).pin(); }

  py::object run() {
    const Lookup lookup(key_, pin_);
    plan_ = &lookup.plan();
    choose_pass();
    if (plan_->route.backend == Backend::kOneDnn) engine_ = cpu::engine_for(*plan_, pass_);
    prepare_outputs();
    // Nothing refuses the call from here on.
    lookup.record(request_.incoming ? Cache::Use::kBackward : Cache::Use::kForward);
    compute();
    if (!returns_pair()) return outputs_[0].finish(*model_);
    return py::make_tuple(outputs_[0].finish(*model_), outputs_[1].finish(*model_));
  }

 private:
  bool returns_pair() const { return request_.incoming && key_.op->input_count() == 2; }

  py::handle argument(int slot) const {
    if (slot == kIncoming) return request_.incoming;
    const int index = slot - kInX;
    return index < key_.op->input_count() ? PyTuple_GET_ITEM(request_.inputs.ptr(), index)
                                          : nullptr;
  }

  const char* name_of_slot(int slot) const {
    if (slot == kIncoming) return key_.op->input_count() == 2 ? "dz" : "dy";
    return key_.op->input_name(slot - kInX);
  }

  void complete_key() {
    int model_slot = -1;
    for (int slot : {kInX, kInY, kIncoming}) {
      const Array& array = arrays_[slot];
      if (!array || array.weak) continue;
      if (model_slot < 0) {
        model_slot = slot;
        model_ = &array;
      } else {
        check_same_place(array, name_of_slot(slot), *model_, name_of_slot(model_slot));
      }
    }
    if (pin_ != nullptr) return check_against_pin();
    key_.device = model_->device;
    for (int i = 0; i < key_.op->input_count(); ++i) {
      const Array& array = arrays_[kInX + i];
      key_.inputs[i].dtype = array.view.dtype;
      key_.inputs[i].weak = array.weak;
      key_.inputs[i].shape = array.view.shape;
      find_memory_order(array.view, key_.inputs[i].order);
    }
  }

  void check_against_pin() const {
    if (model_->device != key_.device)
      refuse(Fault::kValue, "the gradient is not on forward's device");
    for (int i = 0; i < key_.op->input_count(); ++i) {
      const Array& array = arrays_[kInX + i];
      const InputKey& saved = key_.inputs[i];
      if (!array || (array.view.shape == saved.shape && array.view.dtype == saved.dtype)) continue;
      refuse(Fault::kValue, key_.op->input_name(i), " was ", name_of(saved.dtype), saved.shape,
             " in forward and is now ", name_of(array.view.dtype), array.view.shape);
    }
  }

  void choose_pass() {
    if (!request_.incoming) return;
    if (key_.op->is_sum()) refuse(Fault::kType, "sum_to_shape has no backward");
    pass_ = is_true(request_.from_output, "from_output") ? Pass::kFromOutput : Pass::kBackward;
    if (pass_ == Pass::kFromOutput && !key_.op->has_from_output) {
      refuse(Fault::kType, "from_output is not available for this operation");
    }
    if (pass_ == Pass::kFromOutput && key_.op->output_is_ambiguous(plan_->reals)) {
      refuse(Fault::kValue, "from_output is ambiguous with a negative ",
             key_.op->parameters[0].name, ", got ", key_.reals[0], "; pass the input");
    }
    accumulate_ = is_true(request_.accumulate, "accumulate");
    if (accumulate_ && request_.out.is_none()) refuse(Fault::kValue, "accumulate=True needs out");
    const Dims& shape = arrays_[kIncoming].view.shape;
    if (shape != plan_->domain) {
      refuse(Fault::kValue, name_of_slot(kIncoming), " has shape ", shape,
             ", but the result has shape ", plan_->domain);
    }
  }

  void prepare_outputs() {
    if (!returns_pair()) return prepare_output(0, request_.out, "out");
    const py::object outs = request_.out.is_none() ? py::object() : as_pair(request_.out, "out");
    const py::tuple needs = as_pair(request_.needs, "needs");
    for (int i = 0; i < 2; ++i) {
      if (!is_true(needs[i], "needs")) continue;
      prepare_output(i, outs ? PyTuple_GET_ITEM(outs.ptr(), i) : Py_None,
                     i == 0 ? "out[0]" : "out[1]");
    }
    const Array& first = outputs_[0].given;
    const Array& second = outputs_[1].given;
    if (first && second && share_bytes(first.view, second.view)) {
      refuse(Fault::kValue, "out[0] and out[1] overlap");
    }
  }

  void prepare_output(int index, py::handle out, const char* argument) {
    const Layout& layout = request_.incoming ? plan_->gradients[index] : plan_->result;
    Output& output = outputs_[index];
    if (!out.is_none()) output.accept(out, argument, layout, *model_);
    if (out.is_none() || would_spoil_an_input(output.given.view))
      allocate(layout, *model_, output.fresh);
    if (output.fresh && output.given && key_.device != kHost) keep_for_graphs(output.fresh);
  }

  // Writing an element over its own input is harmless; any other overlap is not.
  bool would_spoil_an_input(const View& out) const {
    return std::any_of(std::begin(arrays_), std::end(arrays_), [&](const Array& input) {
      if (!input || input.weak) return false;
      return !(same_elements(out, input.view) && out.shape == plan_->domain) &&
             share_bytes(out, input.view);
    });
  }

  void compute() {
    for (const Output& output : outputs_) {
      if (accumulate_ && output.fresh && output.given) {
        copy(output.given.view, Operand::Source::kMemory, output.fresh.view);
      } else if (output && (accumulate_ ? !output.given : plan_->count == 0)) {
        double zero = 0;
        View number;
        number.dtype = DType::kFloat64;
        number.data = reinterpret_cast<char*>(&zero);
        copy(number, Operand::Source::kNumber, output.target());
      }
    }
    if (plan_->count > 0 && (outputs_[0] || outputs_[1])) run_job();
    for (const Output& output : outputs_) {
      if (output.fresh && output.given)
        copy(output.fresh.view, Operand::Source::kMemory, output.given.view);
    }
  }

  void run_job() {
    const Operation& op = *key_.op;
    int reads = pass_ == Pass::kBackward ? 0 : ops::kReadsBoth;
    Bindings bindings;
    for (int i = 0; i < 2; ++i) {
      if (!outputs_[i]) continue;
      reads |= op.reads[i];
      const int first_axis = request_.incoming ? plan_->first_axis[i]
                             : op.is_sum()     ? plan_->first_axis[1]
                                               : 0;
      bindings[kOutX + i] = {&outputs_[i].target(), Operand::Source::kMemory, first_axis};
    }
    for (int i = 0; i < 2; ++i) {
      const Array& input = arrays_[kInX + i];
      if (input && (reads & (1 << i)) != 0)
        bindings[kInX + i] = {&input.view, input.source(), plan_->first_axis[i]};
    }
    if (request_.incoming)
      bindings[kIncoming] = {&arrays_[kIncoming].view, arrays_[kIncoming].source()};

    Job job;
    View counter;
    if (op.pairing == Pairing::kRandom) {
      static_cast<Layout&>(counter) = dense_layout(DType::kFloat32, plan_->domain, {});
      for (int64_t& stride : counter.strides) stride /= size_of(DType::kFloat32);
      bindings[kInY] = {&counter, Operand::Source::kCounter};
      job.random_key = ops::random_key(seed_);
    }
    job.op = &op;
    job.pass = pass_;
    job.compute = plan_->compute;
    job.reals = plan_->reals;
    job.accumulate = accumulate_;
    bind_operands(job, plan_->domain, plan_->axes, bindings);
    execute(job, plan_->route.backend == Backend::kCuda, engine_);
  }

  void copy(const View& from, Operand::Source source, const View& to) const {
    if (element_count(to.shape) > 0)
      execute(copy_job(from, source, to), key_.device != kHost, nullptr);
  }

  void execute(const Job& job, bool on_gpu, const cpu::TileEngine* engine) const {
    if (on_gpu) return run_on_gpu(job, *model_);
    // A call too short for a second thread takes less than handing over the GIL and getting it
    // back.
    const bool is_long = cpu::useful_threads(job) > 1;
    if (is_long && is_torch_loaded()) cpu::openmp::expect_teams();
    const ReleasedGil released(is_long);
    cpu::run_loop(job, engine);
  }

  const Request& request_;
  const Pin* pin_ = nullptr;
  Key key_;
  uint64_t seed_ = 0;
  Array arrays_[kOutX];
  const Array* model_ = &arrays_[kInX];  // results take its library and device
  const Plan* plan_ = nullptr;
  Pass pass_ = Pass::kForward;
  bool accumulate_ = false;
  const cpu::TileEngine* engine_ = nullptr;
  Output outputs_[2];
};

}  // namespace

py::object run_call(const Request& request) {
  Call call(request);
  const py::handle recorder = call.read_arguments();
  if (!recorder) return call.run();
  if (!request.out.is_none()) {
    refuse(Fault::kValue, "out cannot be used while autograd records the call");
  }
  if (!request.incoming) {
    return python::call(recorder.attr("record_forward"), request.name, request.inputs,
                        request.parameters, request.backend);
  }
  if (is_true(request.accumulate, "accumulate")) refuse(Fault::kValue, "accumulate=True needs out");
  const py::object needs =
      request.needs.is_none() ? py::object(py::none()) : as_pair(request.needs, "needs");
  return python::call(recorder.attr("record_backward"), request.name, request.incoming,
                      request.inputs, request.parameters, request.backend, needs,
                      is_true(request.from_output, "from_output"), request.pin);
}

Pin pin_call(const Request& request) {
  Call call(request);
  if (call.read_arguments()) refuse(Fault::kType, "detach tensors that require grad first");
  return call.pin();
}

}  // namespace dnnact::python
