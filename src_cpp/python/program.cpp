#include "python/program.h"

#include <pybind11/stl.h>

#include "base/fixed_array.h"
#include "ops/product/packed_weight.h"
#include "program/prepare.h"
#include "python/host.h"
#include "python/outputs.h"
#include "python/packed.h"
#include "python/parameters.h"
#include "python/torch.h"

namespace dnnact::python {
namespace {

using program::Argument;
using program::Operand;

// An instruction's operands are a list, in which only lists of sizes and values may lie.
constexpr int kDeepestList = 3;

int64_t integer_of(py::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) refuse(Fault::kValue, "an integer does not fit in 64 bits");
  return value;
}

// "%7" is the value of instruction 7.
Operand parse_text(program::Program& program, const std::string& text) {
  constexpr size_t kLongestReference = 10;
  if (text.empty() || text[0] != '%') return {Operand::kName, 0, 0, &program.name(text), {}};
  const bool is_number = text.find_first_not_of("0123456789", 1) == std::string::npos;
  if (!is_number || text.size() == 1 || text.size() > kLongestReference)
    refuse(Fault::kValue, "a reference to a value is malformed");
  return {Operand::kValue, std::stoll(text.substr(1)), 0, nullptr, {}};
}

Operand parse(program::Program& program, py::handle object, int depth) {
  PyObject* const value = object.ptr();
  if (object.is_none()) return {};
  if (PyLong_Check(value)) return {Operand::kInteger, integer_of(object), 0, nullptr, {}};
  if (PyFloat_Check(value)) return {Operand::kReal, 0, PyFloat_AS_DOUBLE(value), nullptr, {}};
  if (PyUnicode_Check(value)) return parse_text(program, py::reinterpret_borrow<py::str>(object));
  if (!PyList_Check(value) || depth == kDeepestList)
    refuse(Fault::kValue, "an operand is no number, text or list of those");
  Operand list{Operand::kList, 0, 0, nullptr, {}};
  for (const py::handle item : object) list.items.push_back(parse(program, item, depth + 1));
  return list;
}

// Python objects as arguments, which stay valid for as long as this lives.
class HeldArguments {
 public:
  // The array, unless it is None or a number.
  const Array* add(py::handle object, const char* name) {
    Held& held = held_.add();
    all.push_back(&held.argument);
    if (object.is_none()) return nullptr;
    if (PyLong_CheckExact(object.ptr())) {
      held.argument.kind = Argument::kInteger;
      held.argument.integer = integer_of(object);
      return nullptr;
    }
    if (PyFloat_CheckExact(object.ptr())) {
      held.argument.kind = Argument::kReal;
      held.argument.integer = word_of(PyFloat_AS_DOUBLE(object.ptr()));
      return nullptr;
    }
    Array& array = held.array;
    array.takes_integers = true;
    if (!read_packed(object, array)) read_array(object, name, array);
    if (array.device != kHost) refuse(Fault::kUnsupported, name, " is not on the CPU");
    if (array.view.byte_swapped) refuse(Fault::kType, name, " has its bytes in another order");
    held.argument.kind = Argument::kTensor;
    held.argument.view = {array.view, array.integers.value_or(element_of(array.view.dtype))};
    return &array;
  }

  program::Arguments all;

 private:
  struct Held {
    Array array;
    Argument argument;
  };
  Arena<Held> held_;
};

// How to get a frozen weight and its bias from some of the arguments.
struct Derivation {
  py::object use;
  std::vector<size_t> sources;
  py::object store;
};
using DerivationFields = std::tuple<py::object, std::vector<size_t>, py::object>;

struct Program {
  Program(const py::list& instructions, const py::sequence& given_constants,
          const std::vector<DerivationFields>& frozen, bool trusted)
      : is_trusted(trusted) {
    for (const py::handle instruction : instructions) {
      std::vector<Operand> items = parse(core, instruction, 0).items;
      if (items.empty() || items[0].kind != Operand::kName)
        refuse(Fault::kValue, "an instruction must begin with its name");
      const std::string& kind = items[0].name->text;
      items.erase(items.begin());
      core.add(kind, std::move(items));
    }
    for (const py::handle constant : py::tuple(given_constants))
      constants.add(constant, "a constant");
    constant_bytes = program::bytes_of(constants.all);
    for (const auto& [use, sources, store] : frozen) derivations.push_back({use, sources, store});
  }

  program::Program core;
  HeldArguments constants;
  double constant_bytes = 0;
  std::vector<Derivation> derivations;
  bool is_trusted;
};

class Runner final : public program::Runner {
 public:
  // `observe` is None, or gives a context manager for an operation's name.
  Runner(bool holds_gil, py::handle observe) : holds_gil_(holds_gil), observe_(observe) {}

  void run_long(const std::function<void()>& work) const override {
    holds_gil_ ? host().run_long(work) : work();
  }

  void note_miss(const Plan& plan, const std::string& cause) const override {
    if (!logs_misses_) return;
    const HeldGil held;
    host().note_miss(plan, cause);
  }

  void run_call(const Operation& op, const std::function<void()>& work) const override {
    if (observe_.is_none()) return work();
    const py::object span = call(observe_, op.name);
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

 private:
  bool holds_gil_;
  py::handle observe_;
  bool logs_misses_ = call(hook("logs_misses")).cast<bool>();
  mutable meter::Clock::time_point last_poll_ = meter::Clock::now();
};

// Each adds two arguments. Gives the Packing of each weight.
std::string derive(const Program& program, const std::vector<const Array*>& arrays,
                   HeldArguments& arguments) {
  std::string packings;
  for (const Derivation& derivation : program.derivations) {
    Sources sources;
    for (const size_t position : derivation.sources) sources.push_back(arrays.at(position));
    const py::tuple copy(derived(derivation.use, sources, derivation.store));
    const Array* weight = arguments.add(py::object(copy[0]), "a frozen weight");
    arguments.add(py::object(copy[1]), "a frozen bias");
    packings += static_cast<char>(weight != nullptr ? packing_of(weight->view) : Packing::kNone);
  }
  return packings;
}

// The results, which are of the first array's library, and what `derive` gave.
py::tuple run(const Program& program, const py::tuple& objects, py::handle observe) {
  HeldArguments arguments;
  std::vector<const Array*> arrays;
  const Array* prototype = nullptr;
  for (const py::handle object : objects) {
    const Array* array = arrays.emplace_back(arguments.add(object, "an input"));
    if (array == nullptr) continue;
    if (prototype == nullptr) prototype = array;
    check_same_place(*array, "an input", *prototype, "the first");
  }
  if (prototype == nullptr) refuse(Fault::kType, "a program needs an array");
  const std::string packings = derive(program, arrays, arguments);

  const std::shared_ptr<Cache> selected = selected_cache();
  Cache& cache = selected ? *selected : *process_cache();
  const program::Limits limits =
      program.is_trusted
          ? program::no_limits()
          : program::limits_for(program::bytes_of(arguments.all), program.constant_bytes);
  calls::Unstored unstored;
  const std::shared_ptr<const program::Executable> executable = program::prepare(
      {program.core, arguments.all, program.constants.all, parse_backend(py::none()), limits},
      host(), cache, unstored);

  const std::vector<TypedView>& layouts = executable->outputs();
  const FixedArray<Output, 2> outputs(static_cast<int>(layouts.size()));
  std::vector<char*> memory;
  for (int i = 0; i < outputs.size(); ++i) {
    if (is_integer(layouts[i].element)) outputs[i].fresh.integers = layouts[i].element;
    allocate(layouts[i], *prototype, outputs[i].fresh);
    memory.push_back(outputs[i].fresh.view.data);
  }
  const bool releases = observe.is_none() && executable->is_long();
  const Runner runner(!releases, observe);
  follow_torch();
  {
    const ReleasedGil released(releases);
    executable->run(runner, cache, unstored, {arguments.all, program.constants.all, memory});
  }
  py::list results(outputs.size());
  for (int i = 0; i < outputs.size(); ++i) results[i] = outputs[i].finish(*prototype);
  return py::make_tuple(results, py::bytes(packings));
}

}  // namespace

void bind_program(py::module_& module) {
  py::class_<Program>(module, "Program")
      .def(py::init<const py::list&, const py::sequence&, const std::vector<DerivationFields>&,
                    bool>(),
           py::arg("instructions"), py::arg("constants") = py::tuple(),
           py::arg("derivations") = std::vector<DerivationFields>(), py::arg("is_trusted") = false)
      .def("run", run, py::arg("arguments"), py::arg("observe") = py::none());
}

}  // namespace dnnact::python
