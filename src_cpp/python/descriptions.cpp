#include "python/descriptions.h"

#include "python/packed.h"
#include "python/parameters.h"

namespace dnnact::python {
namespace {

void add_described(Key& key, const Operation::Input& input, const py::object& description) {
  if (description.is_none()) {
    if (!input.is_optional()) refuse(Fault::kValue, input.name, " is missing");
    return key.add_absent_input();
  }
  const py::tuple fields(description);
  const auto name = fields[0].cast<std::string>();
  const bool is_number = name == "number";
  const bool is_bool = input.kind == Operation::Input::kMask && name == name_of(DType::kBool);
  const DType dtype = is_number ? DType::kFloat64 : is_bool ? DType::kBool : parse_dtype(name);
  const Dims shape = parse_dims(fields[1], "shape");
  // A packed weight is described with its packing's name in place of an order.
  const Packing packing = packing_named(fields[2]);
  const bool is_packed = packing != Packing::kNone;
  if (is_packed && input.kind != Operation::Input::kPackable)
    refuse(Fault::kValue, input.name, " cannot be packed");
  const Dims order = is_packed ? complete_order(shape, {}) : parse_order(fields[2], shape);
  if (is_number && !shape.empty()) refuse(Fault::kValue, "a number has no shape");
  View view{dense_layout(dtype, shape, order)};
  view.is_number = is_number;
  key.add_input(view, packing);
}

}  // namespace

py::dict describe_operation(const Operation& op) {
  py::dict parameters;
  for (const Parameter& parameter : op.parameters)
    parameters[parameter.name] = name_of(parameter.kind);
  py::list names;
  py::list read;
  py::list readers;
  py::list optional;
  for (const Operation::Input& input : op.inputs) {
    names.append(input.name);
    optional.append(input.is_optional());
    read.append(input.read_by_backward);
    Dims gradients;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if ((input.readers >> i & 1) != 0) gradients.push_back(static_cast<int64_t>(i));
    }
    readers.append(as_tuple(gradients));
  }
  py::dict fields;
  fields["inputs"] = py::tuple(names);
  fields["parameters"] = parameters;
  fields["read_by_backward"] = py::tuple(read);
  fields["readers"] = py::tuple(readers);
  fields["optional"] = py::tuple(optional);
  fields["kept"] = op.kept;
  fields["has_backward"] = op.incoming != nullptr;
  fields["has_from_output"] = op.has_from_output;
  return fields;
}

py::dict describe_plan(const Plan& plan, uint64_t hits) {
  const Request& request = plan.request;
  py::list inputs;
  for (const InputSpec& input : request.inputs) {
    const py::object order = input.is_packed() ? py::object(py::str(name_of(input.packing)))
                                               : as_tuple(complete_order(input.shape, input.order));
    const char* dtype = input.is_number ? "number" : name_of(input.dtype);
    inputs.append(input.is_present ? py::make_tuple(dtype, as_tuple(input.shape), order)
                                   : py::object(py::none()));
  }
  py::dict fields;
  fields["name"] = request.op->name;
  fields["params"] = parameters_of(request);
  fields["inputs"] = inputs;
  if (request.result_dtype) fields["result"] = name_of(*request.result_dtype);
  fields["requested"] = name_of(request.backend);
  fields["device"] = request.device;
  fields["dtype"] = name_of(plan.results[0].dtype);
  fields["backend"] = name_of(plan.backend);
  fields["implementation"] = plan.implementation();
  fields["reason"] = plan.reason;
  fields["hits"] = hits;
  fields["build_seconds"] = plan.build_seconds;
  return fields;
}

py::dict describe_layouts(const Plan& plan) {
  py::list results;
  for (size_t i = 0; i < plan.results.size(); ++i) {
    const Layout& layout = plan.results[i];
    py::list extents;
    for (int axis = 0; axis < layout.shape.size(); ++axis) {
      const Extent extent = plan.extent(static_cast<int>(i), axis);
      py::list terms;
      for (const Extent::Term& term : extent.terms)
        terms.append(py::make_tuple(term.source, term.axis, term.factor));
      extents.append(py::make_tuple(terms, extent.offset, extent.divisor));
    }
    results.append(py::make_tuple(name_of(layout.dtype), extents, axis_order(layout)));
  }
  py::list orders;
  for (const Layout& layout : plan.gradients) orders.append(axis_order(layout));
  py::dict facts;
  for (const auto& [name, values] : plan.facts()) facts[name.c_str()] = as_tuple(values);
  py::dict fields;
  fields["results"] = results;
  fields["gradient_orders"] = orders;
  fields["facts"] = facts;
  fields["backend"] = name_of(plan.backend);
  return fields;
}

Key key_from_description(py::handle name, const py::sequence& inputs, py::handle parameters,
                         py::handle backend, int device, const std::optional<std::string>& result) {
  Key key(find_operation(name));
  if (result && !key.op().is_convolution) refuse(Fault::kValue, "only conv has a 'result'");
  if (result) key.set_result_dtype(parse_dtype(*result));
  parse_parameters(parameters, key);
  if (inputs.size() != key.op().inputs.size()) {
    refuse(Fault::kValue, "expected ", key.op().inputs.size(), " inputs, got ", inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) add_described(key, key.op().inputs[i], inputs[i]);
  key.set_backend(parse_backend(backend));
  key.set_device(device);
  return key;
}

Dims parse_order(py::handle axes, const Dims& shape) {
  const Dims order = parse_dims(axes, "order");
  const Dims every_axis = complete_order(shape, {});
  if (!std::is_permutation(order.begin(), order.end(), every_axis.begin(), every_axis.end()))
    refuse(Fault::kValue, "order ", order, " does not list the axes of shape ", shape);
  return order;
}

py::tuple axis_order(const Layout& layout) {
  Dims order;
  find_memory_order(layout, order);
  return as_tuple(complete_order(layout.shape, order));
}

}  // namespace dnnact::python
