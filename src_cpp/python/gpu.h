// Joins CUDA plans to the driver calls, which dnnact.cuda makes.
#pragma once

#include "cuda/driver.h"
#include "python/array.h"

namespace dnnact::python {

// For cuda::load_program.
std::string load_program(int device, const cuda::Program& program);

// A session of dnnact.cuda, closed on every path. The Stream's methods take the GIL themselves.
class Session : public cuda::Stream {
 public:
  // `prototype` gives the library, device and stream.
  explicit Session(const Array& prototype);
  ~Session() override;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  char* allocate(int64_t bytes) override;
  void upload(char* to, const char* from, int64_t bytes) override;
  void download(char* to, const char* from, int64_t bytes) override;
  void launch(const cuda::Program& program, const std::string& kernel, const cuda::Grid& grid,
              std::string_view arguments) override;

  // For a device array that dies with the call, though a graph being captured would go on using it.
  void borrow(const Array& temporary);
  // Whether launches go into a graph, to be run later.
  bool is_capturing();
  void close();

 private:
  py::object session_;
};

}  // namespace dnnact::python
