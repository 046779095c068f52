// How a product is cut for oneDNN: the weight into blocks of rows, and x into panels. A task is one
// of each.
#pragma once

#include <algorithm>

#include "base/rounding.h"
#include "ops/linear/onednn/primitives.h"
#include "ops/matrix.h"
#include "runtime/ladder.h"

namespace dnnact::linear {

class Products {
 public:
  // The blocks do not depend on `rows` or `tasks_wanted`, so one
  // packed copy serves every call.
  Products(int64_t rows, int64_t columns, int64_t depth, Operands operands, int64_t tasks_wanted);

  // Unless the operands are integers.
  DType dtype() const { return onednn::dtype_of(operands_); }
  int64_t blocks() const { return divide_up(columns_, width_); }
  int64_t panels() const { return divide_up(rows_, height_); }
  int64_t tasks() const { return blocks() * panels(); }
  Range columns_of(int64_t block) const {
    return {block * width_, std::min(width_, columns_ - block * width_)};
  }
  Range rows_of(int64_t panel) const {
    return {panel * height_, std::min(height_, rows_ - panel * height_)};
  }

  // Calls use(product, rows) for each piece of a panel.
  template <class Use>
  void each_piece(int64_t panel, int64_t block, const Use& use) const {
    int64_t first = panel * height_;
    const bool is_whole = first + height_ <= rows_;
    for (size_t i = is_whole ? 0 : 1; i < (is_whole ? 1 : sizes_.size()); first += sizes_[i++]) {
      if (sizes_[i] > 0) use(*by_size_[i][block + 1 == blocks() ? 1 : 0], Range{first, sizes_[i]});
    }
  }

  // In pairs: for a usual block, and for the last, which may be narrower.
  const std::vector<std::shared_ptr<const InnerProduct>>& all() const { return all_; }
  bool is_compiled(Pass pass) const;
  void compile(Pass pass) const;
  // Once compiled.
  product::WeightFormat format() const { return {all_[0]->layout(), all_[1]->layout()}; }

 private:
  int64_t rows_;
  int64_t columns_;
  Operands operands_;
  int64_t width_;
  int64_t height_;
  std::array<int64_t, 3> sizes_;
  const InnerProduct* by_size_[3][2]{};
  std::vector<std::shared_ptr<const InnerProduct>> all_;
};

// Of one that is compiled.
std::string implementation_of(const Ladder<Products>& cuts);

}  // namespace dnnact::linear
