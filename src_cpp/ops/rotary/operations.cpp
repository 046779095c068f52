#include "ops/rotary/operations.h"

#include "base/errors.h"
#include "base/rounding.h"
#include "cache/plan.h"
#include "ops/elementwise/copy.h"
#include "ops/matrix.h"
#include "ops/rotary/simd/kernel_set.h"
#include "runtime/team.h"

namespace dnnact::rotary {

DNNACT_DEFINE_KERNELS_FOR(KernelSet)

namespace {

// About 20 microseconds' worth.
constexpr int64_t kItemsPerTask = 50'000;

Request checked(Request request) {
  if (request.device != kHost || request.backend == Backend::kOneDnn ||
      request.backend == Backend::kCuda)
    refuse(Fault::kUnsupported, "only backend 'simd' has the rotary embedding");
  const InputSpec& x = request.inputs[Rows::kX];
  for (const InputSpec& input : request.inputs) {
    const int missing = x.shape.size() - input.shape.size();
    bool fits = missing >= 0 && !input.shape.empty() && input.shape.back() == x.shape.back() &&
                x.shape.back() % 2 == 0 && input.dtype == x.dtype;
    for (int axis = 0; fits && axis < input.shape.size(); ++axis)
      fits = input.shape[axis] == 1 || input.shape[axis] == x.shape[missing + axis];
    if (!fits) refuse(Fault::kValue, "shape ", input.shape, " does not suit x of shape ", x.shape);
  }
  return request;
}

bool has_plain_rows(const View& view) {
  return view.strides.back() == size_of(view.dtype) && !view.byte_swapped;
}

// Broadcast to `shape`, with its axes in that order.
View arranged(const View& array, const Dims& shape, const Dims& axes) {
  View view{{array.dtype, {}, {}}, array.data};
  for (const int64_t axis : axes) {
    const int own = static_cast<int>(axis) - (shape.size() - array.shape.size());
    view.shape.push_back(shape[static_cast<int>(axis)]);
    view.strides.push_back(own >= 0 && array.shape[own] > 1 ? array.strides[own] : 0);
  }
  return view;
}

class RotaryPlan : public Plan {
 public:
  explicit RotaryPlan(const Key& source) : Plan(source, checked(source.unpack())) {
    const InputSpec& x = request.inputs[Rows::kX];
    axes_ = complete_order(x.shape, x.order);
    if (axes_.back() != x.shape.size() - 1) axes_ = complete_order(x.shape, {});
    results = {dense_layout(x.dtype, x.shape, axes_)};
    useful_threads_ = element_count(x.shape) / kItemsPerTask;
    reason = "only simd has the rotary embedding";
  }

  bool is_long(Pass /*pass*/) const override { return useful_threads_ > 1; }
  bool may_overwrite(Pass /*pass*/, int /*output*/, int /*input*/) const override { return false; }
  std::string implementation() const override { return std::string("simd:") + isa_name(); }
  Extent extent(int /*result*/, int axis) const override { return Extent::of(Rows::kX, axis); }

  void run(const Arguments& arguments) const override {
    const Layout& result = results[0];
    if (element_count(result.shape) == 0) return;
    std::unique_ptr<Temporary> copies[Rows::kCount];
    View views[Rows::kCount];
    for (int i = 0; i < Rows::kCount; ++i) {
      const View& given = i == Rows::kOut ? *arguments.outputs[0] : *arguments.inputs[i];
      const View& plain =
          has_plain_rows(given) ? given : dense_array(given, result.dtype, copies[i]);
      views[i] = arranged(plain, result.shape, axes_);
    }
    const int last =
        merge_axes({views, views + 1, views + 2, views + 3}, result.shape.size() - 1) - 1;
    const Dims& shape = views[0].shape;
    const int64_t height = divide_up(kItemsPerTask, shape.back());
    const int64_t blocks = divide_up(shape[last], height);
    const int64_t tasks = element_count(shape) / shape.back() / shape[last] * blocks;
    Team(useful_threads_).for_each(tasks, [&](int64_t task) {
      const int64_t first = task % blocks * height;
      Rows rows{{}, {}, std::min(height, shape[last] - first), shape.back() / 2, result.dtype};
      for (int i = 0; i < Rows::kCount; ++i) {
        rows.strides[i] = views[i].strides[last];
        rows.starts[i] =
            views[i].data + offset_of(views[i], last, task / blocks) + first * rows.strides[i];
      }
      kernels_for(compute_type(result.dtype)).rotate(rows);
    });
    if (copies[Rows::kOut]) elementwise::copy(copies[Rows::kOut]->view(), *arguments.outputs[0]);
  }

 private:
  Dims axes_;  // slowest first
  int64_t useful_threads_;
};

}  // namespace

void add_operations(std::vector<Operation>& operations) {
  operations.push_back(
      {"rotary",
       {{"x", true}, {"cos", true}, {"sin", true}},
       {},
       nullptr,
       false,
       [](const Key& key, const Features&) { return std::make_unique<RotaryPlan>(key); }});
  operations.back().has_one_backend = true;
}

}  // namespace dnnact::rotary
