// A product with an int8 weight, whose integer sums come from oneDNN's primitives.
#include "ops/linear/int8_plan.h"
#include "ops/linear/onednn/products.h"
#include "ops/product/packed_weight.h"
#include "runtime/ladder.h"

namespace dnnact::linear {
namespace {

using namespace quantized;

class OneDnnInt8Plan final : public Int8Plan {
 public:
  OneDnnInt8Plan(const Key& source, Problem&& problem)
      : Int8Plan(source, std::move(problem)), cuts_(useful_threads() / 4, [this](int64_t tasks) {
          return Products(rows_, columns_, padded_depth(depth_), Operands::s8, tasks);
        }) {
    backend = Backend::kOneDnn;
    cuts_.for_each([this](const Products& products) {
      code.insert(code.end(), products.all().begin(), products.all().end());
    });
  }

  bool is_compiled(Pass /*pass*/) const override {
    return cuts_.current().is_compiled(Pass::kForward);
  }
  void compile(Pass /*pass*/) const override { cuts_.current().compile(Pass::kForward); }
  std::string implementation() const override { return implementation_of(cuts_) + ":int8"; }

 private:
  void forward(const Matrix& x, const View& given, const Epilogue& epilogue) const override {
    const Products& products = cuts_.current();
    products.compile(Pass::kForward);  // in case another thread has just changed the budget
    const auto weight = given.packed->in(products.format());
    const Team team(useful_threads());
    const QuantizedRows quantized(x, QuantizedRows::Reader::kOneDnn, team);
    const Int8Ending ending(given.packed->quantized(), epilogue);
    team.for_each(products.tasks(), [&](int64_t task) {
      thread_local ThreadBuffer buffer;
      const int64_t block = task / products.panels();
      const Range columns = products.columns_of(block);
      products.each_piece(
          task % products.panels(), block, [&](const InnerProduct& product, Range piece) {
            char* data = buffer.take(piece.count * columns.count * size_of(DType::kFloat32));
            const Matrix sums = Matrix::dense(data, DType::kFloat32, piece.count, columns.count);
            const Rows rows = quantized.from(piece.first);
            product.forward(reinterpret_cast<const char*>(rows.values), weight->block(block), data);
            kernels().scale(data, sums.row_stride, rows.facts, piece.count,
                            ending.scaling(sums, piece.first, columns.first));
            ending.finish(sums, piece.first, columns.first);
          });
    });
  }

  const Ladder<Products> cuts_;
};

}  // namespace

std::unique_ptr<Plan> onednn_int8_plan(const Key& key, Problem&& problem) {
  return std::make_unique<OneDnnInt8Plan>(key, std::move(problem));
}

}  // namespace dnnact::linear
