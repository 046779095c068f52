#include "python/gpu.h"

#include <unordered_map>

namespace dnnact::python {
namespace {

// Made once, so that Python also hashes it once.
py::handle source_of(const cuda::Program& program) {
  static auto& sources = *new std::unordered_map<const cuda::Program*, py::object>;
  py::object& source = sources[&program];
  if (!source) source = py::str(program.source);
  return source;
}

template <class Work>
auto in_python(const Work& work) {
  const HeldGil held;
  try {
    return work();
  } catch (const py::error_already_set& error) {
    rethrow_as_refusal(error, "");
  }
}

uintptr_t address(const char* data) { return reinterpret_cast<uintptr_t>(data); }

}  // namespace

std::string load_program(int device, const cuda::Program& program) {
  return in_python(
      [&] { return std::string(py::str(call(hook("cuda_prepare"), device, source_of(program)))); });
}

Session::Session(const Array& prototype)
    : session_(in_python([&] {
        const py::handle open = hook("cuda_session");
        return prototype.device == kHost
                   ? call(open)
                   : call(open, prototype.library, prototype.object, prototype.device);
      })) {}

Session::~Session() {
  try {
    if (session_) close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error stands
  }
}

char* Session::allocate(int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
  return reinterpret_cast<char*>(
      in_python([&] { return call(session_.attr("allocate"), bytes).cast<uintptr_t>(); }));
}

void Session::upload(char* to, const char* from, int64_t bytes) {
  in_python([&] { call(session_.attr("upload"), address(to), address(from), bytes); });
}

void Session::download(char* to, const char* from, int64_t bytes) {
  in_python([&] { call(session_.attr("download"), address(to), address(from), bytes); });
}

void Session::launch(const cuda::Program& program, const std::string& kernel,
                     const cuda::Grid& grid, std::string_view arguments) {
  in_python([&] {
    call(session_.attr("launch"), source_of(program), kernel, grid.blocks, grid.layers,
         grid.threads, py::bytes(arguments));
  });
}

void Session::borrow(const Array& temporary) {
  in_python([&] { call(session_.attr("borrow"), temporary.object); });
}

bool Session::is_capturing() {
  return in_python([&] { return call(session_.attr("is_capturing")).cast<bool>(); });
}

void Session::close() {
  const py::object session = std::move(session_);
  in_python([&] { call(session.attr("close")); });
}

}  // namespace dnnact::python
