// What a CUDA plan asks of the driver. The binding provides it, through dnnact.cuda.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dnnact::cuda {

// The source of a module of kernels. It is made once and never freed, so its address names it.
struct Program {
  std::string source;
};

struct Grid {
  int64_t blocks;
  int64_t layers;  // the second dimension
  int threads;
};

// One call's use of a GPU.
class Stream {
 public:
  virtual ~Stream() = default;
  // Aligned to 16 bytes, and valid until the call's kernels have run.
  virtual char* allocate(int64_t bytes) = 0;
  virtual void upload(char* to, const char* from, int64_t bytes) = 0;
  virtual void download(char* to, const char* from, int64_t bytes) = 0;
  virtual void launch(const Program& program, const std::string& kernel, const Grid& grid,
                      std::string_view arguments) = 0;
};

// Checks the device, compiles and loads the program, and names the implementation.
inline std::string (*load_program)(int device, const Program& program) = nullptr;

}  // namespace dnnact::cuda
