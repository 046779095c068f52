// The int8 kernels without Python, for an emulated Arm processor. It reads a count of rows, of
// columns and of terms, and then x and the weight, and writes the kernel's name and the product.
#include <cstdio>
#include <vector>

#include "ops/quantized/simd/kernel_set.h"
#include "runtime/isa.h"

using namespace dnnact;
using namespace quantized;

struct Quantized {
  Quantized(int64_t rows, int64_t depth) : values(rows * depth), facts(rows) {
    std::vector<float> row(depth), room(depth);
    for (int64_t i = 0; i < rows && std::fread(row.data(), 4, depth, stdin) > 0; ++i)
      facts[i] = kernels().quantize(reinterpret_cast<char*>(row.data()), DType::kFloat32, depth,
                                    room.data(), &values[i * depth]);
  }
  std::vector<int8_t> values;
  std::vector<RowFacts> facts;
};

int main() {
  choose_isa("");
  int64_t sizes[3];
  if (std::fread(sizes, sizeof sizes, 1, stdin) != 1) return 1;
  const auto [rows, columns, depth] = sizes;
  const int64_t width = kernels().strip;
  if (columns > width || depth % kRotated != 0) return 1;
  Quantized x(rows, depth);
  const Quantized weight(columns, depth);
  std::vector<char> strip(width * depth), sums(rows * width * 4);
  std::vector<float> scales(columns), out(rows * columns);
  for (int64_t n = 0; n < columns; ++n) {
    scales[n] = weight.facts[n].scale * kRotated;
    for (int64_t k = 0; k < depth; ++k)
      strip[(k / kGroup * width + n) * kGroup + k % kGroup] = weight.values[n * depth + k];
  }
  const Scaling scaling{scales.data(), nullptr, nullptr, 0, reinterpret_cast<char*>(out.data()),
                        columns * 4,   columns};
  multiplier().multiply({{x.values.data(), depth, x.facts.data(), nullptr, 0},
                         rows,
                         strip.data(),
                         1,
                         width * depth,
                         0,
                         depth,
                         sums.data(),
                         width * 4,
                         &scaling,
                         strip.data()});
  std::puts(multiplier().name);
  std::fwrite(out.data(), 4, out.size(), stdout);
}
