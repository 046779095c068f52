#include "ops/conv/plan.h"

#include "ops/conv/onednn/passes.h"
#include "ops/conv/parts.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"
#include "ops/product/packed_weight.h"
#include "runtime/ladder.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;

// oneDNN 3.2 has AMX kernels that size their copy of the input wrongly for these strides.
bool suits_amx(const Geometry& piece) {
  const Axis& last = piece.axes.back();
  return (last.stride == 1 || last.output() > 1) &&
         std::all_of(piece.axes.begin(), piece.axes.end(),
                     [](const Axis& axis) { return axis.stride <= axis.kernel; });
}

struct Cut {
  Cut(const Problem& problem, const Part& part, int64_t wanted) : tiling(part.sizes, wanted) {
    const bool keeps_halves = problem.multiplies_bfloat16() && !part.is_empty &&
                              (!problem.features.amx || suits_amx(tiling.piece()));
    convolution = Convolution::find(tiling.piece(), keeps_halves ? DType::kBFloat16 : kFloat);
  }
  int64_t tasks() const { return tiling.tiles() * tiling.blocks(); }

  Tiling tiling;
  std::shared_ptr<const Convolution> convolution;
};

struct PlannedPart : Part {
  PlannedPart(const Problem& problem, const Part& part)
      : Part(part), cuts(most_tasks(sizes), [&](int64_t n) { return Cut(problem, part, n); }) {}

  // Another thread may have changed the budget since the call was compiled.
  const Cut& compiled(Pass pass) const {
    const Cut& cut = cuts.current();
    if (!cut.convolution->is_compiled(pass)) cut.convolution->compile(pass);
    return cut;
  }
  bool takes_part(Pass pass) const { return pass == Pass::kForward || !is_empty; }

  Ladder<Cut> cuts;
};

class OneDnnPlan final : public ConvPlan {
 public:
  OneDnnPlan(const Key& source, Problem&& problem) : ConvPlan(source, std::move(problem)) {
    backend = Backend::kOneDnn;
    if (problem_.whole.batch == 0) return;
    for (const Part& part : split(problem_.whole)) {
      parts_.emplace_back(problem_, part).cuts.for_each([this](const Cut& cut) {
        code.push_back(cut.convolution);
      });
    }
    is_whole_ = parts_.size() == 1 && !parts_[0].is_empty &&
                parts_[0].sizes.input_shape() == problem_.whole.input_shape() &&
                parts_[0].sizes.weight_shape() == problem_.whole.weight_shape();
    // `implementation` speaks of the first.
    std::partition(parts_.begin(), parts_.end(), [](const Part& p) { return !p.is_empty; });
  }

  bool is_compiled(Pass pass) const override {
    return std::all_of(parts_.begin(), parts_.end(), [pass](const PlannedPart& part) {
      return !part.takes_part(pass) || part.cuts.current().convolution->is_compiled(pass);
    });
  }
  void compile(Pass pass) const override {
    for (const PlannedPart& part : parts_) {
      if (part.takes_part(pass)) part.compiled(pass);
    }
  }
  std::string implementation() const override {
    if (parts_.empty()) return "none (an empty batch)";
    std::string name;
    parts_[0].cuts.for_each([&name](const Cut& cut) {
      if (cut.convolution->is_compiled(Pass::kForward)) name = cut.convolution->implementation();
    });
    return name;
  }
  std::map<std::string, Dims> facts() const override {
    Dims bits;
    for (const PlannedPart& part : parts_)
      bits.push_back(8 * size_of(part.cuts.current().convolution->dtype()));
    return {{"operand_bits", bits}};
  }

 private:
  // A packed weight has no copy for each slice of its taps, so those come from a plain one.
  template <class Use>
  void with_taps(const Part& part, const View& weight, const Use& use) const {
    if (!part.is_empty && part.sizes.weight_shape() == weight.shape) return use(weight);
    if (part.is_empty || weight.packed == nullptr) return use(part.taps_of(weight));
    use(part.taps_of(weight.packed->in({})->plain()));
  }

  void forward(const View& x, const View& weight, const Ending& whole) const override {
    for (const PlannedPart& part : parts_) {
      Ending ending = whole;
      ending.out = part.outputs_of(whole.out);
      if (whole.residual) ending.residual = part.outputs_of(*whole.residual);
      if (whole.kept) ending.kept = part.outputs_of(*whole.kept);
      const Cut& cut = part.compiled(Pass::kForward);
      const View own = cut.tiling.sampled(part.inputs_of(x));
      with_taps(part, weight, [&](const View& taps) {
        conv::forward(cut.tiling, *cut.convolution, own, taps, ending);
      });
    }
  }

  // Calls add(part, cut, sums, accumulate) for each part that has terms of a gradient.
  template <class Add>
  void sum_over_parts(const View& gradient, bool accumulate, const Add& add) const {
    if (is_whole_) return add(parts_[0], parts_[0].compiled(Pass::kBackward), gradient, accumulate);
    const Temporary sums(kFloat, gradient.shape);
    elementwise::fill_with_zeros(sums.view());
    for (const PlannedPart& part : parts_) {
      if (!part.is_empty) add(part, part.compiled(Pass::kBackward), sums.view(), true);
    }
    elementwise::sum_into(sums.view(), gradient, kFloat, accumulate);
  }

  void backward(const Arguments& arguments) const override {
    const auto& inputs = arguments.inputs;
    const auto& outputs = arguments.outputs;
    const bool adds = arguments.accumulate;
    const DType compute = problem_.compute;
    const View dy = images(*arguments.incoming);
    std::unique_ptr<Temporary> dz_copy;
    if (problem_.activation != nullptr) {
      dz_copy = std::make_unique<Temporary>(compute, dy.shape);
      elementwise::apply_backward(*problem_.activation, problem_.reals, dy,
                                  images(*arguments.kept[0]), dz_copy->view());
    }
    const View& dz = dz_copy ? dz_copy->view() : dense_array(dy, compute, dz_copy);
    if (const View* dbias = outputs[kBias]) elementwise::sum_into(dz, *dbias, compute, adds);
    if (const View* dresidual = outputs[kResidual])
      elementwise::sum_into(dz, images(*dresidual), compute, adds);

    const auto add_dx = [&](const Part& part, const Cut& cut, const View& dx, bool accumulate) {
      if (cut.tiling.skips_inputs() && !accumulate) elementwise::fill_with_zeros(dx);
      with_taps(part, *inputs[kWeight], [&](const View& taps) {
        backward_data(cut.tiling, *cut.convolution, part.outputs_of(dz), taps,
                      cut.tiling.sampled(part.inputs_of(dx)), accumulate);
      });
    };
    const auto add_dweight = [&](const Part& part, const Cut& cut, const View& to,
                                 bool accumulate) {
      backward_weights(cut.tiling, *cut.convolution, part.outputs_of(dz),
                       cut.tiling.sampled(part.inputs_of(images(*inputs[kX]))), part.taps_of(to),
                       accumulate);
    };
    if (outputs[kX] != nullptr) sum_over_parts(images(*outputs[kX]), adds, add_dx);
    if (outputs[kWeight] != nullptr) sum_over_parts(*outputs[kWeight], adds, add_dweight);
  }

  std::vector<PlannedPart> parts_;  // none for an empty batch
  bool is_whole_ = false;
};

}  // namespace

std::unique_ptr<Plan> onednn_plan(const Key& key, Problem&& problem) {
  return std::make_unique<OneDnnPlan>(key, std::move(problem));
}

}  // namespace dnnact::conv
