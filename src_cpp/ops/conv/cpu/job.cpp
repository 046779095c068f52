#include "ops/conv/cpu/job.h"

#include <algorithm>
#include <utility>

#include "base/rounding.h"
#include "ops/conv/simd/kernel_set.h"
#include "ops/product/epilogue.h"

namespace dnnact::conv {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr int64_t kItem = sizeof(float);
// A weight of so many items is in the cache after the first run, so the images are what is cold.
constexpr int64_t kSmallWeight = 16 << 10;
// A run's inputs stay in the second-level cache while the strips pass by.
constexpr int64_t kRunItems = 32 << 10;

void add_leading_axes(View& array, int rank) {
  for (Dims* dims : {&array.shape, &array.strides}) {
    const int own = dims->size();
    while (dims->size() < rank) dims->push_back(1);
    std::rotate(dims->begin(), dims->begin() + own, dims->end());
  }
}

}  // namespace

// Those of one output that lie inside the image, along one axis.
struct Job::Taps {
  Taps(const Axis& axis, int64_t output) {
    const int64_t start = output * axis.stride - axis.before;
    const auto taps_before = [&](int64_t edge) {
      return std::min(divide_up(std::max<int64_t>(edge - start, 0), axis.dilation), axis.kernel);
    };
    const int64_t skipped = taps_before(0);
    const int64_t end = taps_before(axis.input);
    for (const auto& [edge, taps] : {std::pair{int64_t{0}, skipped}, {axis.input, end}}) {
      const int64_t gap = edge - (start + (taps - 1) * axis.dilation);
      if (taps > 0) outputs = std::min(outputs, divide_up(gap, axis.stride));
    }
    if (skipped == end) return;
    first = skipped;
    count = end - skipped;
    input = start + first * axis.dilation;
  }

  int64_t first = 0;
  int64_t count = 0;
  int64_t input = 0;            // under the first
  int64_t outputs = INT64_MAX;  // that have the same taps, from this one on
};

Job::Job(const Geometry& sizes, View x, const WeightCopy& strips, const char* bias, Ending ending)
    : x_(std::move(x)),
      ending_(std::move(ending)),
      strips_(strips),
      bias_(bias),
      rows_(sizes.axes.size() == 2 ? sizes.axes[0] : Axis{1, 1, 1, 1, 0, 0}),
      columns_(sizes.axes.back()),
      is_depthwise_(sizes.is_depthwise()),
      has_small_weight_(is_depthwise_ || element_count(sizes.weight_shape()) <= kSmallWeight) {
  SmallVector<View*> arrays{&x_, &ending_.out};
  for (std::optional<View>* array : {&ending_.residual, &ending_.kept}) {
    if (*array) arrays.push_back(&**array);
  }
  // Longer lines leave fewer short tiles.
  if (sizes.is_pointwise()) merge_axes(arrays, x_.shape.size() - 1);
  for (View* array : arrays) add_leading_axes(*array, 4);
  rows_.input = x_.shape[1];
  columns_.input = x_.shape[2];
  const int64_t tile = kernels_for(kFloat).tile;
  const int64_t fitting = std::clamp<int64_t>(kRunItems / sizes.channels / tile, 4, 32);
  usual_run_ = tile * (has_small_weight_ ? 8 : fitting);
  fuse_clamp();
}

// The kernels apply these activations themselves.
void Job::fuse_clamp() {
  if (ending_.activation == nullptr || ending_.kept) return;
  const std::string& name = ending_.activation->name;
  if (name == "bias_activation:relu") {
    low_ = 0;
  } else if (name == "bias_activation:relu6") {
    low_ = 0;
    high_ = 6;
  } else if (name == "bias_activation:clip") {
    low_ = static_cast<float>(ending_.reals[0]);
    high_ = static_cast<float>(ending_.reals[1]);
  } else {
    return;
  }
  ending_.activation = nullptr;
}

void Job::compute(Range positions, Range filters) const {
  for (int64_t at = positions.first, end = at + positions.count; at < end;) {
    const int64_t column = at % line_length();
    const Taps across(columns_, column);
    const int64_t rest = std::min({across.outputs, line_length() - column, end - at});
    const int64_t count = rest < 2 * usual_run_ ? rest : usual_run_;
    compute_run(at / line_length(), {column, count}, across, filters);
    at += count;
  }
}

void Job::compute_run(int64_t line, Range positions, const Taps& across, Range filters) const {
  const KernelSet& kernels = kernels_for(kFloat);
  const int64_t image = line / ending_.out.shape[1];
  const int64_t row = line % ending_.out.shape[1];
  const auto part_of = [&](const View& array) {
    char* start = array.data + image * array.strides[0] + row * array.strides[1] +
                  positions.first * array.strides[2] + filters.first * kItem;
    return Matrix{start, kFloat, false, positions.count, filters.count, array.strides[2], kItem};
  };
  const Matrix out = part_of(ending_.out);
  const Matrix residual = ending_.residual ? part_of(*ending_.residual) : Matrix{};
  const Taps down(rows_, row);
  const int64_t depth = is_depthwise_ ? 1 : x_.shape[3];
  const int64_t tap_bytes = depth * kernels.strip * kItem;

  Run run{};
  run.positions = positions.count;
  run.filters = filters.count;
  run.rows = down.count;
  run.columns = across.count;
  run.depth = depth;
  run.x = x_.data + image * x_.strides[0] + down.input * x_.strides[1] +
          across.input * x_.strides[2] + (is_depthwise_ ? filters.first * kItem : 0);
  run.x_stride = columns_.stride * x_.strides[2];
  run.row_step = rows_.dilation * x_.strides[1];
  run.column_step = columns_.dilation * x_.strides[2];
  // Taps that lie side by side are one long one.
  if (!is_depthwise_ && run.column_step == depth * kItem)
    run.depth *= std::exchange(run.columns, 1);
  run.weight = strips_.block(filters.first / kernels.strip) +
               (down.first * columns_.kernel + across.first) * tap_bytes;
  run.weight_row_step = columns_.kernel * tap_bytes;
  run.strip_stride = strips_.block(1) - strips_.block(0);
  run.is_weight_cached = has_small_weight_;
  run.bias = bias_ + filters.first * kItem;
  run.residual = residual.data;
  run.residual_stride = residual.row_stride;
  run.low = low_;
  run.high = high_;
  run.out = out.data;
  run.out_stride = out.row_stride;
  (is_depthwise_ ? kernels.depthwise : kernels.dense)(run);
  if (ending_.activation == nullptr) return;
  const Matrix kept = ending_.kept ? part_of(*ending_.kept) : Matrix{};
  Epilogue{kFloat, out, {}, {}, kept, ending_.activation, ending_.reals}(out, 0, 0);
}

}  // namespace dnnact::conv
