#include "python/outputs.h"

namespace dnnact::python {
namespace {

std::string place_of(const Array& array) {
  const std::string library = array.library ? py::str(array.library.attr("name")) : "numpy";
  return "a " + library + " array on " +
         (array.device == kHost ? "the CPU" : "cuda:" + std::to_string(array.device));
}

}  // namespace

void check_same_place(const Array& array, const char* argument, const Array& prototype,
                      const char* prototype_argument) {
  const bool same_library = array.library.ptr() == prototype.library.ptr();
  if (same_library && array.device == prototype.device) return;
  refuse(same_library ? Fault::kValue : Fault::kType, argument, " is ", place_of(array), ", but ",
         prototype_argument, " is ", place_of(prototype), "; convert one of them");
}

void Output::accept(py::handle out, const char* argument, const Layout& layout,
                    const Array& prototype) {
  read_array(out, argument, given);
  if (given.view.is_number || !given.object.is(out)) {
    refuse(Fault::kType, argument, " must be an array, got ", describe(out));
  }
  check_same_place(given, argument, prototype, "the input");
  if (given.library) {
    const py::object reason = call(given.library.attr("why_not_writable"), out);
    if (!reason.is_none()) refuse(Fault::kValue, argument, ' ', std::string(py::str(reason)));
  }
  if (given.view.dtype != layout.dtype) {
    refuse(Fault::kType, argument, " has dtype ", name_of(given.view.dtype), ", expected ",
           name_of(layout.dtype));
  }
  if (given.view.shape != layout.shape) {
    refuse(Fault::kValue, argument, " has shape ", given.view.shape, ", expected ", layout.shape);
  }
  if (!given.writable) refuse(Fault::kValue, argument, " is read-only");
  if (overlaps_itself(given.view)) {
    refuse(Fault::kValue, argument, " overlaps itself: its strides in bytes are ",
           given.view.strides);
  }
}

py::object Output::finish(const Array& prototype) {
  if (given) {
    if (given.library) call(given.library.attr("mark_written"), given.object);
    return given.object;
  }
  if (!fresh) return py::none();
  if (!PyCapsule_CheckExact(fresh.object.ptr())) return std::move(fresh.object);
  return call(fresh.library.attr("adopt"), fresh.object, prototype.object);
}

}  // namespace dnnact::python
