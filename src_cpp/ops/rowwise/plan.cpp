#include "ops/rowwise/plan.h"

#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "ops/elementwise/copy.h"
#include "runtime/cache_sizes.h"
#include "runtime/isa.h"
#include "runtime/team.h"

namespace dnnact::rowwise {
namespace {

// About ten microseconds' worth of a norm's forward pass.
constexpr int64_t kItemsPerThread = 24'000;

// A norm's weight or bias, as the kernels read it.
const char* dense_or_null(const View* view, DType compute, std::unique_ptr<Temporary>& copy) {
  return view != nullptr ? dense_array(*view, compute, copy).data : nullptr;
}

// The gradient of a norm's weight or bias. Each task has a sum of its own, and the tasks follow
// from the shape, so the total repeats at any thread count.
class ColumnSums {
 public:
  ColumnSums(const View* total, DType compute, int64_t tasks, bool accumulate)
      : total_(total), accumulate_(accumulate) {
    if (total != nullptr && (tasks > 1 || accumulate || !is_dense(*total, compute)))
      parts_.emplace(compute, Dims{tasks, total->shape[0]});
  }

  // Null if the gradient is not wanted.
  char* start(int64_t task) const {
    if (total_ == nullptr) return nullptr;
    char* sums = parts_ ? parts_->matrix().at(task, 0) : total_->data;
    std::memset(sums, 0, total_->shape[0] * size_of(parts_ ? parts_->view().dtype : total_->dtype));
    return sums;
  }
  void finish() const {
    if (parts_) elementwise::sum_into(parts_->view(), *total_, parts_->view().dtype, accumulate_);
  }

 private:
  const View* total_;
  bool accumulate_;
  std::optional<Temporary> parts_;
};

}  // namespace

Problem::Problem(Request unpacked, Kind own)
    : request(std::move(unpacked)), kind(own), dtype(request.inputs[kX].dtype) {
  if (request.backend == Backend::kCuda || request.device != kHost)
    refuse(Fault::kUnsupported, "it runs on the CPU only, for now");
  const Dims& x = request.inputs[kX].shape;
  if (x.empty()) refuse(Fault::kValue, "x has no axis");
  const int64_t given = is_norm(kind) ? -1 : request.parameters[0][0];
  if (given < -x.size() || given >= x.size())
    refuse(Fault::kValue, "axis ", given, " is out of range for x of shape ", x);
  axis = static_cast<int>(given < 0 ? given + x.size() : given);
  for (size_t i = kWeight; i < request.inputs.size(); ++i) {
    const InputSpec& input = request.inputs[i];
    if (!input.is_present) continue;
    if (input.shape != Dims{x.back()}) {
      refuse(Fault::kValue, request.op->inputs[i].name, " has shape ", input.shape,
             ", but x of shape ", x, " needs ", Dims{x.back()});
    }
    dtype = promote(dtype, input.dtype);
  }
  if (!is_norm(kind)) return;
  const double real = real_of(request.parameters[0]);
  eps = dtype == DType::kFloat64 ? real : static_cast<float>(real);
  if (real < 0 || !std::isfinite(eps))
    refuse(Fault::kValue, "eps must be a finite ", name_of(compute_type(dtype)),
           " and not negative, got ", real);
}

RowPlan::RowPlan(const Key& source, Problem&& problem)
    : Plan(source, std::move(problem.request)),
      kind_(problem.kind),
      compute_(compute_type(problem.dtype)),
      length_(request.inputs[kX].shape[problem.axis]),
      eps_(problem.eps),
      count_(element_count(request.inputs[kX].shape)) {
  // The length alone chooses, so a row has the same bits in any batch and layout.
  form_ = length_ <= kLongestAcross ? Form::kAcross : Form::kAlong;
  const InputSpec& x = request.inputs[kX];
  results = {dense_layout(problem.dtype, x.shape, x.order)};
  for (const InputSpec& input : request.inputs)
    gradients.push_back(dense_layout(input.dtype, input.shape, input.order));
  for (const int64_t axis : complete_order(x.shape, x.order)) {
    if (axis != problem.axis) order_.push_back(axis);
  }
  order_.push_back(problem.axis);
}

int64_t RowPlan::useful_threads(Pass pass) const {
  const bool is_cheap = is_norm(kind_) && pass == Pass::kForward && form_ != Form::kAcross;
  return count_ / (is_cheap ? kItemsPerThread : kItemsPerThread / 2);
}

std::string RowPlan::implementation() const {
  return std::string("simd:") + isa_name() + (form_ == Form::kAcross ? ":across" : ":along");
}

const KernelSet::Kernels& RowPlan::kernels_of(Pass pass) const {
  return kernels_for(compute_).of[static_cast<int>(kind_)][static_cast<int>(pass)];
}

void RowPlan::compute(Pass pass, const Tile& tile) const {
  const KernelSet::Kernels& kernels = kernels_of(pass);
  (form_ == Form::kAcross ? kernels.across : kernels.along)(tile);
}

// Two cases are quicker without Tiles: a few rows, which take as long as setting those up, and
// short ones that a kernel can take without their being transposed.
bool RowPlan::run_on_dense_rows(const Arguments& arguments) const {
  constexpr int64_t kShortestDense = 4;
  constexpr int64_t kRowsPerTask = 512;
  const int64_t useful = useful_threads(arguments.pass);
  const KernelSet::Kernels& kernels = kernels_of(arguments.pass);
  const auto kernel = form_ == Form::kAlong && useful <= 1                  ? kernels.along
                      : form_ == Form::kAcross && length_ >= kShortestDense ? kernels.across_rows
                                                                            : nullptr;
  const bool is_last_axis = order_.back() == order_.size() - 1;
  if (kernel == nullptr || is_norm(kind_) || !is_last_axis || arguments.accumulate) return false;
  const View* dy = arguments.incoming;
  for (const View* view : {arguments.inputs[kX], arguments.outputs[kX], dy}) {
    if (view != nullptr && !is_dense(*view, compute_)) return false;
  }
  const int64_t rows = count_ / length_;
  const int64_t stride = length_ * size_of(compute_);
  const auto compute_rows = [&](int64_t first, int64_t count) {
    Tile tile{};
    tile.x = {arguments.inputs[kX]->data + first * stride, stride};
    tile.out = {arguments.outputs[kX]->data + first * stride, stride};
    if (dy != nullptr) tile.dy = {dy->data + first * stride, stride};
    tile.rows = count;
    tile.length = length_;
    tile.flushes = true;
    tile.useful_threads = 1;
    kernel(tile);
  };
  if (useful <= 1) {
    const FloatMode mode(true);
    compute_rows(0, rows);
    return true;
  }
  Team(useful).share(divide_up(rows, kRowsPerTask), [&](Team::Member& member) {
    member.for_each(
        [&](int64_t task) {
          compute_rows(task * kRowsPerTask, std::min(kRowsPerTask, rows - task * kRowsPerTask));
        },
        true);
  });
  return true;
}

void RowPlan::run(const Arguments& arguments) const {
  const auto& outputs = arguments.outputs;
  if (count_ == 0) {
    for (const View* output : outputs) {
      if (output != nullptr && !arguments.accumulate) elementwise::fill_with_zeros(*output);
    }
    return;
  }
  if (run_on_dense_rows(arguments)) return;
  const auto at = [](const auto& views, int index) {
    return index < views.size() ? views[index] : nullptr;
  };
  const bool has_sums = at(outputs, kWeight) != nullptr || at(outputs, kBias) != nullptr;
  const Tiles tiles({arguments.inputs[kX], arguments.incoming, outputs[kX]}, order_, form_,
                    compute_, has_sums, arguments.accumulate);
  const ColumnSums dweight(at(outputs, kWeight), compute_, tiles.tasks(), arguments.accumulate);
  const ColumnSums dbias(at(outputs, kBias), compute_, tiles.tasks(), arguments.accumulate);

  std::unique_ptr<Temporary> weight_copy;
  std::unique_ptr<Temporary> bias_copy;
  Tile common{};
  common.weight = dense_or_null(at(arguments.inputs, kWeight), compute_, weight_copy);
  if (arguments.pass == Pass::kForward)
    common.bias = dense_or_null(at(arguments.inputs, kBias), compute_, bias_copy);
  common.length = length_;
  common.eps = eps_;
  // A probability may as well be 0 as subnormal, but a norm scales those up.
  common.flushes = !is_norm(kind_);
  // Prefetching costs a tenth on an array that is in the cache, and gains a third on a larger.
  common.prefetches = count_ * size_of(compute_) > second_level_bytes();
  // A few long rows are shared out in segments instead.
  const int64_t useful = useful_threads(arguments.pass);
  const bool by_segment = length_ > kSegment && tiles.tasks() < usable_threads();
  common.useful_threads = by_segment ? useful : 1;

  Team(by_segment ? 1 : useful).share(tiles.tasks(), [&](Team::Member& member) {
    Tiles::Buffers buffers;
    Tile tile = common;
    member.for_each(
        [&](int64_t task) {
          tile.dweight = dweight.start(task);
          tile.dbias = dbias.start(task);
          for (int64_t index = tiles.first_of(task); index < tiles.first_of(task + 1); ++index) {
            tiles.open(index, buffers, tile);
            compute(arguments.pass, tile);
            tiles.close(buffers);
          }
        },
        common.flushes);
  });
  tiles.finish();
  dweight.finish();
  dbias.finish();
}

}  // namespace dnnact::rowwise
