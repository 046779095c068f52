#include "ops/linear/onednn/products.h"

#include "cache/shared_code.h"
#include "runtime/team.h"

namespace dnnact::linear {
namespace {

// For a second-level cache of 1 MiB. They do not follow the machine's, since they decide the order
// of sums.
constexpr int64_t kBlockItems = 144 << 10;
constexpr int64_t kPanelItems = 512 << 10;
constexpr int64_t kFewestBlocks = 6;
// Four registers of columns keep a kernel busiest. Two cost little, where the depth is long.
constexpr int64_t kWidthUnit = 64;
constexpr int64_t kLongDepth = 1536;
constexpr int64_t kRowUnit = 16;
constexpr int64_t kMostRows = 128;

int64_t block_width(int64_t columns, int64_t depth) {
  const int64_t threads = highest_thread_limit();
  if (depth >= kLongDepth && columns / kWidthUnit < threads)
    return std::min(kWidthUnit / 2, columns);
  const int64_t most =
      std::min(kBlockItems / depth, columns / std::max(kFewestBlocks, 2 * threads));
  return std::min(std::max<int64_t>(most / kWidthUnit, 1) * kWidthUnit, columns);
}

}  // namespace

// Rows go in panels, then one multiple of 16, then the rest. So all batch sizes together need at
// most 23 primitives for a kind of block.
Products::Products(int64_t rows, int64_t columns, int64_t depth, Operands operands,
                   int64_t tasks_wanted)
    : rows_(rows), columns_(columns), operands_(operands), width_(block_width(columns, depth)) {
  const int64_t panels_wanted = divide_up(tasks_wanted, blocks());
  const int64_t most =
      std::min(kPanelItems / depth, panels_wanted > 1 ? rows / panels_wanted : kMostRows);
  height_ = std::clamp(most / kRowUnit * kRowUnit, kRowUnit, kMostRows);
  sizes_ = {rows >= height_ ? height_ : 0, rows % height_ / kRowUnit * kRowUnit, rows % kRowUnit};
  for (size_t i = 0; i < sizes_.size(); ++i) {
    for (int is_last = 0; is_last < 2 && sizes_[i] > 0; ++is_last) {
      const int64_t width = columns_of(is_last * (blocks() - 1)).count;
      all_.push_back(
          find_or_make<InnerProduct>(InnerProduct::Name{sizes_[i], width, depth, operands}));
      by_size_[i][is_last] = all_.back().get();
    }
  }
}

bool Products::is_compiled(Pass pass) const {
  return std::all_of(all_.begin(), all_.end(),
                     [pass](const auto& product) { return product->is_compiled(pass); });
}

void Products::compile(Pass pass) const {
  for (const auto& product : all_) {
    if (!product->is_compiled(pass)) product->compile(pass);
  }
}

std::string implementation_of(const Ladder<Products>& cuts) {
  std::string name;
  cuts.for_each([&name](const Products& products) {
    if (products.is_compiled(Pass::kForward)) name = products.all()[0]->implementation();
  });
  return name;
}

}  // namespace dnnact::linear
