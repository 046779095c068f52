#include "ops/linear/plan.h"

#include <algorithm>

#include "cache/shared_code.h"
#include "onednn/library.h"
#include "ops/linear/cpu/blocking.h"
#include "ops/linear/onednn/blocks.h"
#include "runtime/float_mode.h"
#include "runtime/team.h"

namespace dnnact::linear {
namespace {

constexpr DType kFloat = DType::kFloat32;

// Rows go in panels, then one multiple of 16, then the rest. So all batch sizes together need at
// most 23 primitives for a kind of block.
class Products {
 public:
  Products(int64_t rows, const Blocks& cut) : blocks(cut), rows_(rows) {
    constexpr int64_t kUnit = 16;
    constexpr int64_t kPanelItems = 512 << 10;
    panel_ = std::clamp(kPanelItems / blocks.depth() / kUnit, int64_t{1}, int64_t{8}) * kUnit;
    sizes_ = {rows >= panel_ ? panel_ : 0, rows % panel_ / kUnit * kUnit, rows % kUnit};
    for (size_t i = 0; i < sizes_.size(); ++i) {
      for (int kind = 0; kind < 2 && sizes_[i] > 0; ++kind)
        all.push_back(by_size_[i][kind] = find_or_make<InnerProduct>(
                          InnerProduct::Name{sizes_[i], blocks.name(kind)}));
    }
  }

  int64_t panels() const { return divide_up(rows_, panel_); }
  Range rows_of(int64_t panel) const {
    return {panel * panel_, std::min(panel_, rows_ - panel * panel_)};
  }

  // Calls use(product, rows) for each piece of a panel.
  template <class Use>
  void each_piece(int64_t panel, int64_t block, const Use& use) const {
    int64_t first = panel * panel_;
    const bool is_whole = first + panel_ <= rows_;
    for (size_t i = is_whole ? 0 : 1; i < (is_whole ? 1 : sizes_.size()); first += sizes_[i++]) {
      if (sizes_[i] > 0) use(*by_size_[i][blocks.kind_of(block)], Range{first, sizes_[i]});
    }
  }

  const Blocks blocks;
  std::vector<std::shared_ptr<const InnerProduct>> all;

 private:
  int64_t rows_;
  int64_t panel_;
  std::array<int64_t, 3> sizes_;
  std::shared_ptr<const InnerProduct> by_size_[3][2];
};

// A thread's buffers.
struct Buffers {
  Scratch left;
  Scratch sums;
};
thread_local Buffers buffers;

Matrix float_buffer(Scratch& scratch, int64_t rows, int64_t columns) {
  return Matrix::dense(scratch.take(rows * columns * size_of(kFloat)), kFloat, rows, columns);
}

class OneDnnPlan : public LinearPlan {
 public:
  OneDnnPlan(const Key& source, Problem&& problem)
      : LinearPlan(source, std::move(problem)),
        stored_(columns_, depth_, onednn::operand_dtype(dtype_of(kWeight))),
        forward_(rows_, {columns_, depth_,
                         onednn::operand_dtype(promote(dtype_of(kX), dtype_of(kWeight)))}),
        backward_(rows_, {columns_, depth_, kFloat}) {
    backend = Backend::kOneDnn;
    code.assign(forward_.all.begin(), forward_.all.end());
    code.insert(code.end(), backward_.all.begin(), backward_.all.end());
    for (const int kind : {0, 1})
      code.insert(code.end(), {stored_.layout(kind), backward_.blocks.layout(kind)});
  }

  bool is_compiled(Pass pass) const override {
    const auto& all = (pass == Pass::kForward ? forward_ : backward_).all;
    return stored_.layout(0)->is_compiled() && stored_.layout(1)->is_compiled() &&
           std::all_of(all.begin(), all.end(),
                       [pass](const auto& product) { return product->is_compiled(pass); });
  }
  void compile(Pass pass) const override {
    for (const int kind : {0, 1}) stored_.layout(kind)->compile();
    for (const auto& product : (pass == Pass::kForward ? forward_ : backward_).all)
      product->compile(pass);
  }
  std::string implementation() const override { return forward_.all.front()->implementation(); }

 private:
  DType dtype_of(Input input) const { return request.inputs[input].dtype; }

  // Null for a plain weight.
  std::shared_ptr<const BlockedStorage> storage_of(const View& weight) const {
    if (weight.packed == nullptr) return nullptr;
    if (weight.packed->storage()->plain() != nullptr) {
      onednn::compile([&] {
        const auto old = weight.packed->storage();
        if (const View* plain = old->plain()) {
          weight.packed->replace(std::make_shared<BlockedStorage>(
              stored_, Matrix::dense(plain->data, plain->dtype, columns_, depth_)));
        }
      });
    }
    return std::static_pointer_cast<const BlockedStorage>(weight.packed->storage());
  }

  // Calls work(reader, task) for each task, on a team.
  template <class Work>
  void share(int64_t tasks, const Blocks& blocks, const View* weight, const Work& work) const {
    const auto storage = weight != nullptr ? storage_of(*weight) : nullptr;
    Team(useful_threads(rows_, columns_, depth_)).share(tasks, [&](Team::Member& member) {
      std::optional<BlockReader> reader;
      if (weight != nullptr) reader.emplace(blocks, *weight, storage.get());
      member.for_each([&](int64_t task) { work(reader ? &*reader : nullptr, task); });
    });
  }

  void forward(const Matrix& x, const View& weight, const Epilogue& epilogue) const override {
    const Blocks& blocks = forward_.blocks;
    const int64_t panels = forward_.panels();
    std::unique_ptr<Temporary> x_copy;
    const Matrix rows = dense_matrix(x, blocks.dtype(), x_copy);
    share(blocks.count() * panels, blocks, &weight, [&](BlockReader* reader, int64_t task) {
      const int64_t block = task / panels;
      const Range columns = blocks.columns_of(block);
      forward_.each_piece(task % panels, block, [&](const InnerProduct& product, Range piece) {
        const Matrix sums = float_buffer(buffers.sums, piece.count, columns.count);
        product.forward(rows.at(piece.first, 0), reader->block(block), sums.data);
        epilogue(sums, piece.first, columns.first);
      });
    });
  }

  void backward_data(const Matrix& dz, const View& weight,
                     const Epilogue& epilogue) const override {
    const Blocks& blocks = backward_.blocks;
    const int64_t panels = backward_.panels();
    // With fewer panels than threads, groups of blocks have sums of their own, which are then
    // added.
    const int64_t threads =
        std::clamp<int64_t>(useful_threads(rows_, columns_, depth_), 1, usable_threads());
    const int64_t groups = std::min(divide_up(threads, panels), blocks.count());
    const Temporary parts(kFloat, {groups > 1 ? groups * rows_ : 0, depth_});
    const auto part_of = [&](int64_t group, Range rows) {
      return parts.matrix().part({group * rows_ + rows.first, rows.count}, {0, depth_});
    };
    share(panels * groups, blocks, &weight, [&](BlockReader* reader, int64_t task) {
      const int64_t panel = task / groups;
      const int64_t group = task % groups;
      const Range rows = backward_.rows_of(panel);
      const Matrix sums =
          groups > 1 ? part_of(group, rows) : float_buffer(buffers.sums, rows.count, depth_);
      for (int64_t block = group; block < blocks.count(); block += groups) {
        backward_.each_piece(panel, block, [&](const InnerProduct& product, Range piece) {
          const char* terms =
              dense_or_copy(dz.part(piece, blocks.columns_of(block)), kFloat, buffers.left);
          add_to(sums.at(piece.first - rows.first, 0), piece.count * depth_, block == group,
                 [&](char* to) { product.backward_data(terms, reader->block(block), to); });
        });
      }
      if (groups == 1) epilogue(sums, rows.first, 0);
    });
    if (groups == 1) return;
    const FloatMode mode(false);
    const Matrix total = part_of(0, {0, rows_});
    for (int64_t group = 1; group < groups; ++group)
      add_floats(part_of(group, {0, rows_}).data, total.data, rows_ * depth_);
    epilogue(total, 0, 0);
  }

  void backward_weights(const Matrix& dz, const Matrix& x,
                        const Epilogue& epilogue) const override {
    const Blocks& blocks = backward_.blocks;
    std::unique_ptr<Temporary> x_copy;
    const Matrix rows = dense_matrix(x, kFloat, x_copy);
    share(blocks.count(), blocks, nullptr, [&](BlockReader* /*reader*/, int64_t block) {
      const Range columns = blocks.columns_of(block);
      const Matrix sums = float_buffer(buffers.sums, columns.count, depth_);
      for (int64_t panel = 0; panel < backward_.panels(); ++panel) {
        backward_.each_piece(panel, block, [&](const InnerProduct& product, Range piece) {
          const char* terms = dense_or_copy(dz.part(piece, columns), kFloat, buffers.left);
          add_to(sums.data, columns.count * depth_, piece.first == 0,
                 [&](char* to) { product.backward_weights(terms, rows.at(piece.first, 0), to); });
        });
      }
      epilogue(sums, columns.first, 0);
    });
  }

  const Blocks stored_;
  const Products forward_;
  const Products backward_;
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  if (problem.rows > 0 && problem.columns > 0 && problem.depth > 0)
    return std::make_unique<OneDnnPlan>(key, std::move(problem));
  return simd_plan(key, std::move(problem));  // there is nothing to multiply
}

const char* why_not_onednn(const Problem& problem) {
  return problem.compute == DType::kFloat64 ? onednn::kNoFloat64 : nullptr;
}

bool onednn_has_tiles() { return onednn::has_isa(dnnl::cpu_isa::avx512_core_amx); }

}  // namespace dnnact::linear
