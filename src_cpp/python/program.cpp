#include "python/program.h"

#include <pybind11/stl.h>

#include "program/planner.h"
#include "python/host.h"
#include "python/outputs.h"
#include "python/packed.h"
#include "python/parameters.h"
#include "python/torch.h"

namespace dnnact::python {
namespace {

using program::Instruction;
using program::Operand;

// How to get the frozen form of some arguments.
struct Derivation {
  py::object use;
  std::vector<std::optional<int64_t>> sources;
  int64_t fewest_rows;
  py::object store;
};

class Scalars {
 public:
  explicit Scalars(const py::module_& torch) {
    for (const DType dtype : kDTypes) dtypes_.emplace_back(torch.attr(name_of(dtype)));
  }

  // Anything but a tensor.
  Operand read(py::handle object) const {
    Operand operand;
    PyObject* const value = object.ptr();
    if (object.is_none()) return operand;
    if (PyBool_Check(value)) {
      operand.kind = Operand::kFlag;
      operand.real = value == Py_True ? 1 : 0;
    } else if (PyFloat_Check(value)) {
      operand.kind = Operand::kReal;
      operand.real = PyFloat_AS_DOUBLE(value);
    } else if (PyLong_Check(value)) {
      operand.kind = Operand::kInteger;
      operand.integers = {integer_of(object)};
      operand.real = static_cast<double>(operand.integers[0]);
    } else if ((PyTuple_Check(value) || PyList_Check(value)) && py::len(object) <= kMaxRank) {
      operand.kind = Operand::kIntegers;
      for (const py::handle item : object) operand.integers.push_back(integer_of(item));
    } else {
      operand.kind = Operand::kDType;
      operand.dtype = dtype_of(object);
    }
    return operand;
  }

  DType dtype_of(py::handle object) const {
    for (size_t i = 0; i < dtypes_.size(); ++i) {
      if (object.is(dtypes_[i])) return kDTypes[i];
    }
    refuse(Fault::kUnsupported, "an operand is sparse, nested, of a subclass or not a tensor");
  }

 private:
  static int64_t integer_of(py::handle object) {
    int overflow = PyLong_CheckExact(object.ptr()) ? 0 : 1;
    const int64_t value = overflow == 0 ? PyLong_AsLongLongAndOverflow(object.ptr(), &overflow) : 0;
    if (overflow != 0) refuse(Fault::kUnsupported, "a size is not an integer of 64 bits");
    return value;
  }

  std::vector<py::object> dtypes_;
};

program::Striding parse_striding(const std::string& name) {
  constexpr const char* kNames[] = {"sorted", "preserved", "in place", "written out"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) refuse(Fault::kValue, "unknown striding ", name);
  return static_cast<program::Striding>(found - kNames);
}

using InstructionFields =
    std::tuple<std::string, std::string, std::string, py::object, std::vector<int>, int>;
using DerivationFields =
    std::tuple<py::object, std::vector<std::optional<int64_t>>, int64_t, py::object>;

std::vector<Instruction> parse(const std::vector<InstructionFields>& given,
                               const Scalars& scalars) {
  std::vector<Instruction> instructions;
  instructions.reserve(given.size());
  for (const auto& [kind, name, striding, constant, inputs, results] : given)
    instructions.push_back(
        {kind, name, parse_striding(striding), scalars.read(constant), inputs, results});
  return instructions;
}

struct Program {
  Program(const std::vector<InstructionFields>& instructions, std::vector<int> outputs,
          const std::vector<DerivationFields>& frozen, py::handle autocast)
      : core(parse(instructions, scalars), std::move(outputs),
             autocast.is_none() ? std::nullopt : std::optional(scalars.dtype_of(autocast))) {
    for (const auto& [use, sources, fewest_rows, store] : frozen)
      derivations.push_back({use, sources, fewest_rows, store});
  }

  bool is_tensor(py::handle object) const {
    const py::handle type = py::type::handle_of(object);
    return type.is(tensor_type) || type.is(parameter_type);
  }

  const py::module_ torch = py::module_::import("torch");
  const py::object tensor_type = torch.attr("Tensor");
  const py::object parameter_type = torch.attr("nn").attr("Parameter");
  const Scalars scalars{torch};
  const program::Program core;
  std::vector<Derivation> derivations;
};

// Reads each argument when an instruction first needs it, and keeps it until the run ends.
class Arguments final : public program::Arguments {
 public:
  Arguments(const Program& program, const py::tuple& objects)
      : program_(program), objects_(objects), arrays_(objects.size()) {}

  void read(int64_t position, Operand& operand, program::Tensor& tensor) override {
    if (!program_.is_tensor(object_at(position))) {
      operand = program_.scalars.read(object_at(position));
      return;
    }
    const Array& array = array_at(position);
    operand.kind = Operand::kTensor;
    tensor.view = array.view;
    tensor.strides = strides_in_torch(array);
  }

  program::Derived derive(int64_t index, int64_t rows) override {
    if (static_cast<size_t>(index) >= program_.derivations.size())
      refuse(Fault::kValue, "there is no derivation ", index);
    const Derivation& derivation = program_.derivations[index];
    Sources sources;
    for (const std::optional<int64_t> position : derivation.sources)
      sources.push_back(position && !object_at(*position).is_none() ? &array_at(*position)
                                                                    : nullptr);
    if (rows < derivation.fewest_rows) {
      if (!sources.empty() && sources[0] != nullptr) drop_if_moved(*sources[0]);
      return {};
    }
    const py::object found = derived(derivation.use, sources, derivation.store);
    if (found.is_none()) return {};
    const py::tuple parts(found);
    precisions.append(py::make_tuple(index, parts[2]));
    Array& weight = held_.add();
    if (!read_packed(parts[0], weight)) refuse(Fault::kType, "a frozen weight must be packed");
    return {weight.view.packed, parts[1].is_none() ? nullptr : &read_tensor(parts[1]).view};
  }

  // For each frozen weight that is used, its derivation and its precision.
  py::list precisions;

  // Results are of its library.
  const Array& prototype() const { return *prototype_; }

 private:
  py::handle object_at(int64_t position) const {
    if (static_cast<size_t>(position) >= arrays_.size())
      refuse(Fault::kValue, "there is no argument ", position);
    return PyTuple_GET_ITEM(objects_.ptr(), position);
  }

  const Array& array_at(int64_t position) {
    const py::handle object = object_at(position);
    if (arrays_[position] == nullptr) arrays_[position] = &read_tensor(object);
    return *arrays_[position];
  }

  const Array& read_tensor(py::handle object) {
    if (!program_.is_tensor(object)) refuse(Fault::kUnsupported, "a weight is not a plain tensor");
    Array& array = held_.add();
    array.is_mask = true;
    try {
      read_array(object, "a tensor", array);
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      refuse(Fault::kUnsupported, "an operand is sparse, nested, of a subclass or not a tensor");
    }
    if (array.device != kHost) refuse(Fault::kUnsupported, "it is not on the CPU");
    prototype_ = &array;
    return array;
  }

  const Program& program_;
  const py::tuple& objects_;
  std::vector<const Array*> arrays_;
  Arena<Array> held_;
  const Array* prototype_ = nullptr;
};

class Runner final : public program::Runner {
 public:
  // `observe` is None, or gives a context manager for an operation's name.
  Runner(bool holds_gil, py::handle observe) : holds_gil_(holds_gil), observe_(observe) {}

  void run_long(const std::function<void()>& work) const override {
    holds_gil_ ? host().run_long(work) : work();
  }

  void note_miss(const Plan& plan, const std::string& cause) const override {
    misses_.emplace_back(&plan, cause);
  }

  void run_call(const Plan& plan, const std::function<void()>& work) const override {
    if (observe_.is_none()) return work();
    const py::object span = call(observe_, plan.key.op().name);
    call(span.attr("__enter__"));
    work();
    call(span.attr("__exit__"), py::none(), py::none(), py::none());
  }

  // Taking the GIL can mean a wait of 5 ms, so it is rare.
  void poll() const override {
    constexpr std::chrono::milliseconds kBetweenPolls{100};
    if (meter::Clock::now() - last_poll_ < kBetweenPolls) return;
    const HeldGil held;
    if (surviving_exit(PyErr_CheckSignals) != 0) throw py::error_already_set();
    last_poll_ = meter::Clock::now();
  }

  // The schedule holds every plan that can have missed.
  void log_misses() const {
    for (const auto& [plan, cause] : misses_) host().note_miss(*plan, cause);
  }

 private:
  bool holds_gil_;
  py::handle observe_;
  mutable meter::Clock::time_point last_poll_ = meter::Clock::now();
  mutable std::vector<std::pair<const Plan*, std::string>> misses_;
};

// A list of the tensors and then the precisions. If the program refuses, a tuple of the
// instruction's position and the reason.
py::object run(const Program& program, const py::tuple& objects, py::handle observe) {
  const std::shared_ptr<Cache> selected = selected_cache();
  Arguments arguments(program, objects);
  program::Schedule schedule(host(), selected ? *selected : *process_cache());
  program::Planner planner(program.core, arguments, schedule, parse_backend(py::none()));
  std::vector<program::Tensor*> outputs;
  try {
    outputs = planner.plan();
  } catch (const Error& refusal) {
    const bool is_general = refusal.fault == Fault::kUnsupported;
    return py::make_tuple(
        planner.position(),
        is_general ? refusal.what() : "dnnact does not take these shapes or arguments");
  }
  const bool releases = observe.is_none() && schedule.is_long();
  const Runner runner(!releases, observe);
  follow_torch();
  {
    const ReleasedGil released(releases);
    schedule.run(runner);
  }
  runner.log_misses();
  py::list results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Output output;
    lend_buffer(std::move(outputs[i]->storage->buffer), outputs[i]->view, arguments.prototype(),
                output.fresh);
    results[i] = output.finish(arguments.prototype());
  }
  results.append(arguments.precisions);
  return std::move(results);
}

}  // namespace

void bind_program(py::module_& module) {
  py::class_<Program>(module, "Program")
      .def(py::init<const std::vector<InstructionFields>&, std::vector<int>,
                    const std::vector<DerivationFields>&, py::handle>())
      .def("run", run);
}

}  // namespace dnnact::python
