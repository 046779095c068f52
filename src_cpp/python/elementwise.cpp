#include "python/elementwise.h"

#include "ops/elementwise/copy.h"
#include "ops/elementwise/cpu/schedule.h"
#include "ops/elementwise/cuda/launch.h"
#include "ops/elementwise/operations.h"
#include "python/array.h"
#include "python/descriptions.h"
#include "python/outputs.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

using namespace elementwise;

std::vector<const FormulaInfo*> formulas_named(py::handle name) {
  const Operation& op = find_operation(name);
  std::vector<const FormulaInfo*> found = formulas_of(op);
  if (found.empty()) refuse(Fault::kUnsupported, op.name, " runs on the CPU only");
  return found;
}

// Of each pass's module, for operands of one dtype.
py::list cuda_sources(py::handle name, const std::string& dtype_name) {
  const Operation& op = find_operation(name);
  const DType dtype = parse_dtype(dtype_name);
  py::list sources;
  for (const FormulaInfo* formula : formulas_named(name)) {
    gpu::Module module{formula, Pass::kForward, compute_type(dtype), {}};
    module.dtypes.fill(dtype);
    for (const Pass pass : {Pass::kForward, Pass::kBackward, Pass::kFromOutput}) {
      module.pass = pass;
      if (pass == Pass::kForward ||
          (pass == Pass::kBackward ? op.incoming != nullptr : op.has_from_output))
        sources.append(module.program().source);
    }
  }
  return sources;
}

py::dict describe_schedule(const Schedule& schedule) {
  constexpr const char* kKinds[] = {"direct", "buffered", "reduction"};
  constexpr const char* kAccesses[] = {"unused", "in place", "buffered"};
  constexpr const char* kTerms[] = {"none", "kernel", "row sums", "folded", "stacked"};
  py::list accesses;
  py::list streamed;
  for (const Access& access : schedule.access) {
    accesses.append(kAccesses[static_cast<int>(access.kind)]);
    streamed.append(access.streaming_unit != 0);
  }
  const Reduction& reduction = schedule.reduction;
  py::dict fields;
  fields["kind"] = kKinds[static_cast<int>(schedule.kind)];
  fields["tile"] = py::make_tuple(schedule.tiling.steps, schedule.tiling.step_size);
  fields["tiles"] = schedule.tiling.count();
  fields["row_kernel"] = schedule.row_kernel.has_value();
  fields["access"] = accesses;
  fields["streamed"] = streamed;
  fields["buffer_bytes"] = schedule.buffer_bytes;
  fields["terms"] = py::make_tuple(kTerms[static_cast<int>(reduction.terms[0])],
                                   kTerms[static_cast<int>(reduction.terms[1])]);
  fields["walk"] = py::make_tuple(reduction.groups, reduction.rounds, reduction.tiles_per_round);
  fields["splits"] = reduction.splits;
  fields["totals_bytes"] = reduction.totals_bytes(kOutX) + reduction.totals_bytes(kOutY);
  return fields;
}

// `slots` has an array or None for each of the job's five, placed on `domain` as NumPy broadcasts.
py::dict schedule(py::handle name, const std::string& compute, py::handle domain,
                  const py::tuple& slots, int threads) {
  const Dims shape = parse_dims(domain, "domain");
  Array arrays[kSlotCount];
  Bindings bindings;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (slots[slot].is_none()) continue;
    read_array(slots[slot], "a slot", arrays[slot]);
    bindings[slot] = {&arrays[slot].view, shape.size() - arrays[slot].view.shape.size()};
  }
  if (threads < 1 || element_count(shape) == 0)
    refuse(Fault::kValue, "there is nothing to schedule");
  Job job(*formulas_named(name).front(), arrays[kIncoming] ? Pass::kBackward : Pass::kForward,
          compute_type(parse_dtype(compute)));
  bind_operands(job, shape, complete_order(shape, {}), bindings);
  return describe_schedule(choose_schedule(job, threads, nullptr));
}

// A pooled copy of an array on the CPU, with its axes in this order from slowest to fastest.
py::object relaid(py::handle object, py::handle order) {
  Array source;
  read_array(object, "x", source);
  if (source.device != kHost || source.view.is_number)
    refuse(Fault::kValue, "x must be an array on the CPU");
  Output copied;
  allocate(
      dense_layout(source.view.dtype, source.view.shape, parse_order(order, source.view.shape)),
      source, copied.fresh);
  follow_torch();
  {
    const ReleasedGil released(true);
    copy(source.view, copied.fresh.view);
  }
  return copied.finish(source);
}

}  // namespace

void bind_elementwise(py::module_& module) {
  module.def("cuda_sources", cuda_sources);
  module.def("relaid", relaid);
  module.def("schedule", schedule);
}

}  // namespace dnnact::python
