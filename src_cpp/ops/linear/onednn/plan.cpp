#include "ops/linear/plan.h"

#include <algorithm>

#include "onednn/library.h"
#include "ops/linear/cpu/blocking.h"
#include "ops/linear/int8_plan.h"
#include "ops/linear/onednn/products.h"
#include "runtime/ladder.h"
#include "runtime/meter.h"

namespace dnnact::linear {
namespace {

constexpr DType kFloat = DType::kFloat32;

Operands operands_of(const Problem& problem) {
  // oneDNN 3.2 refuses AMX for a few rows of these depths, and no other kernel reads its layout.
  const bool is_refused = problem.depth <= 32 || (problem.depth <= 512 && problem.depth % 32 != 0);
  return problem.multiplies_bfloat16() && !(problem.features.amx && is_refused) ? Operands::bf16
                                                                                : Operands::f32;
}

// One thread's way to the blocks of a weight: a packed one's copy, or else reordered one at a time.
class BlockReader {
 public:
  BlockReader(const Products& products, const View& weight, const WeightCopy* copy)
      : products_(products), weight_(weight), copy_(copy) {}

  const char* block(const InnerProduct& product, int64_t index) {
    if (copy_ != nullptr) return copy_->block(index);
    thread_local ThreadBuffer buffer;
    char* data = buffer.take(product.layout()->bytes());
    if (index != held_) {
      const meter::Stopwatch stopwatch(&Costs::reordering);
      product.layout()->reorder(weight_, products_.columns_of(index).first, data);
      held_ = index;
    }
    return data;
  }

 private:
  const Products& products_;
  const View& weight_;
  const WeightCopy* copy_;
  int64_t held_ = -1;
};

// A thread's buffers.
struct Buffers {
  ThreadBuffer left;
  ThreadBuffer sums;
};
thread_local Buffers buffers;

Matrix float_buffer(ThreadBuffer& scratch, int64_t rows, int64_t columns) {
  return Matrix::dense(scratch.take(rows * columns * size_of(kFloat)), kFloat, rows, columns);
}

class OneDnnPlan : public LinearPlan {
 public:
  OneDnnPlan(const Key& source, Problem&& problem, Operands operands)
      : LinearPlan(source, std::move(problem)),
        forward_(most_tasks(rows_, columns_, depth_),
                 [&](int64_t tasks) { return Products(rows_, columns_, depth_, operands, tasks); }),
        backward_(rows_, columns_, depth_, Operands::f32, 1) {
    backend = Backend::kOneDnn;
    const auto list = [this](const Products& products) {
      code.insert(code.end(), products.all().begin(), products.all().end());
    };
    forward_.for_each(list);
    list(backward_);
  }

  bool is_compiled(Pass pass) const override {
    return (pass == Pass::kForward ? forward_.current() : backward_).is_compiled(pass);
  }
  void compile(Pass pass) const override {
    (pass == Pass::kForward ? forward_.current() : backward_).compile(pass);
  }
  std::string implementation() const override { return implementation_of(forward_); }
  std::map<std::string, Dims> facts() const override {
    return {{"operand_bits", {8 * size_of(forward_.current().dtype())}}};
  }

 private:
  Team team() const { return Team(useful_threads(rows_, columns_, depth_)); }

  // Calls work(reader, task) for each task, on a team.
  template <class Work>
  void share(int64_t tasks, const Products& products, const View& weight, const Work& work) const {
    const auto copy = weight.packed != nullptr ? in_format(weight, products.format()) : nullptr;
    team().share(tasks, [&](Team::Member& member) {
      BlockReader reader(products, weight, copy.get());
      member.for_each([&](int64_t task) { work(reader, task); });
    });
  }

  void forward(const Matrix& x, const View& weight, const Epilogue& epilogue) const override {
    const Products& products = forward_.current();
    products.compile(Pass::kForward);  // in case another thread has just changed the budget
    const int64_t panels = products.panels();
    std::unique_ptr<Temporary> x_copy;
    const Matrix rows = dense_matrix(x, products.dtype(), x_copy);
    share(products.tasks(), products, weight, [&](BlockReader& reader, int64_t task) {
      const int64_t block = task / panels;
      const Range columns = products.columns_of(block);
      products.each_piece(task % panels, block, [&](const InnerProduct& product, Range piece) {
        const Matrix sums = float_buffer(buffers.sums, piece.count, columns.count);
        product.forward(rows.at(piece.first, 0), reader.block(product, block), sums.data);
        epilogue(sums, piece.first, columns.first);
      });
    });
  }

  void backward_data(const Matrix& dz, const View& weight,
                     const Epilogue& epilogue) const override {
    const int64_t panels = backward_.panels();
    // With fewer panels than threads, groups of blocks have sums of their own, which are then
    // added.
    const int64_t threads =
        std::clamp<int64_t>(useful_threads(rows_, columns_, depth_), 1, usable_threads());
    const int64_t groups = std::min(divide_up(threads, panels), backward_.blocks());
    const Temporary parts(kFloat, {groups > 1 ? groups * rows_ : 0, depth_});
    const auto part_of = [&](int64_t group, Range rows) {
      return parts.matrix().part({group * rows_ + rows.first, rows.count}, {0, depth_});
    };
    share(panels * groups, backward_, weight, [&](BlockReader& reader, int64_t task) {
      const int64_t panel = task / groups;
      const int64_t group = task % groups;
      const Range rows = backward_.rows_of(panel);
      const Matrix sums =
          groups > 1 ? part_of(group, rows) : float_buffer(buffers.sums, rows.count, depth_);
      for (int64_t block = group; block < backward_.blocks(); block += groups) {
        backward_.each_piece(panel, block, [&](const InnerProduct& product, Range piece) {
          const char* terms =
              dense_or_copy(dz.part(piece, backward_.columns_of(block)), kFloat, buffers.left);
          add_to(sums.at(piece.first - rows.first, 0), piece.count * depth_, block == group,
                 [&](char* to) { product.backward_data(terms, reader.block(product, block), to); });
        });
      }
      if (groups == 1) epilogue(sums, rows.first, 0);
    });
    if (groups == 1) return;
    add_up(Matrix::dense(parts.view().data, kFloat, groups, rows_ * depth_), groups);
    const FloatMode mode(false);
    epilogue(part_of(0, {0, rows_}), 0, 0);
  }

  void backward_weights(const Matrix& dz, const Matrix& x,
                        const Epilogue& epilogue) const override {
    std::unique_ptr<Temporary> x_copy;
    const Matrix rows = dense_matrix(x, kFloat, x_copy);
    team().for_each(backward_.blocks(), [&](int64_t block) {
      const Range columns = backward_.columns_of(block);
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

  const Ladder<Products> forward_;
  const Products backward_;
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  if (problem.rows == 0 || problem.columns == 0 || problem.depth == 0)
    return simd_plan(key, std::move(problem));  // there is nothing to multiply
  if (problem.packing() == Packing::kInt8) return onednn_int8_plan(key, std::move(problem));
  const Operands operands = operands_of(problem);
  return std::make_unique<OneDnnPlan>(key, std::move(problem), operands);
}

const char* why_not_onednn(const Problem& problem) {
  if (problem.packing() == Packing::kInt8 && !problem.features.int8)
    return "without VNNI or AMX, oneDNN's int8 products would saturate";
  return problem.compute == DType::kFloat64 ? onednn::kNoFloat64 : nullptr;
}

}  // namespace dnnact::linear
