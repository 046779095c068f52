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
constexpr const char* kRelu = "bias_activation:relu";
constexpr const char* kRelu6 = "bias_activation:relu6";
constexpr const char* kClip = "bias_activation:clip";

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

// Outputs from this one on, along its line or down its column, that all have these taps.
struct Job::Stretch {
  int64_t line;  // counts through all images
  int64_t column;
  int64_t count;
  bool goes_down;
  const Taps& down;
  const Taps& across;
};

bool is_clamp(const Ending& ending) {
  if (ending.activation == nullptr) return true;
  const std::string& name = ending.activation->name;
  return !ending.kept && (name == kRelu || name == kRelu6 || name == kClip);
}

Job::Job(const Geometry& sizes, View x, const WeightCopy& strips, const char* bias, Ending ending)
    : x_(std::move(x)),
      ending_(std::move(ending)),
      strips_(strips),
      bias_(bias),
      rows_(sizes.axes.size() == 2 ? sizes.axes[0] : Axis{1, 1, 1, 1, 0, 0}),
      columns_(sizes.axes.back()),
      is_depthwise_(sizes.is_depthwise()),
      depth_(sizes.channels / sizes.groups),
      group_filters_(is_depthwise_ ? sizes.filters : sizes.filters / sizes.groups),
      has_small_weight_(sizes.groups > 1 || element_count(sizes.weight_shape()) <= kSmallWeight) {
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

void Job::fuse_clamp() {
  if (ending_.activation == nullptr || !is_clamp(ending_)) return;
  const std::string& name = ending_.activation->name;
  low_ = name == kClip ? static_cast<float>(ending_.reals[0]) : 0;
  if (name != kRelu) high_ = name == kClip ? static_cast<float>(ending_.reals[1]) : 6;
  ending_.activation = nullptr;
}

// A group's filters stay in the cache while all positions pass by.
void Job::compute(Range positions, Range filters) const {
  for (int64_t first = filters.first, end = first + filters.count; first < end;) {
    const int64_t count = std::min(group_filters_ - first % group_filters_, end - first);
    compute_group(positions, {first, count});
    first += count;
  }
}

void Job::compute_group(Range positions, Range filters) const {
  const int64_t height = ending_.out.shape[1];
  const int64_t band = kernels_for(kFloat).tile;
  for (int64_t at = positions.first, end = at + positions.count; at < end;) {
    const int64_t line = at / line_length();
    const int64_t column = at % line_length();
    const int64_t lines =
        column > 0 ? 0 : std::min((end - at) / line_length(), height - line % height);
    if (lines > 1) {
      const int64_t count = lines < 2 * band ? lines : band + (line % height == 0 ? 1 : 0);
      compute_band({line, count}, filters);
      at += count * line_length();
    } else {
      const int64_t count = std::min(line_length() - column, end - at);
      compute_line(line, {column, count}, filters);
      at += count;
    }
  }
}

// Whole lines of one image. An output at the left or right edge would be a run of its own, which
// takes most of a whole tile's time. So those go down their columns.
void Job::compute_band(Range lines, Range filters) const {
  const int64_t end = lines.first + lines.count;
  for (int64_t column = 0; column < line_length();) {
    const Taps across(columns_, column);
    const int64_t width = std::min(across.outputs, line_length() - column);
    for (int64_t line = lines.first; line < end;) {
      if (width > 1) {
        compute_line(line++, {column, width}, filters);
        continue;
      }
      const Taps down(rows_, line % ending_.out.shape[1]);
      const int64_t count = std::min(down.outputs, end - line);
      compute_run({line, column, count, true, down, across}, filters);
      line += count;
    }
    column += width;
  }
}

void Job::compute_line(int64_t line, Range positions, Range filters) const {
  const Taps down(rows_, line % ending_.out.shape[1]);
  for (int64_t column = positions.first, end = column + positions.count; column < end;) {
    const Taps across(columns_, column);
    const int64_t rest = std::min(across.outputs, end - column);
    const int64_t count = rest < 2 * usual_run_ ? rest : usual_run_;
    compute_run({line, column, count, false, down, across}, filters);
    column += count;
  }
}

void Job::compute_run(const Stretch& stretch, Range filters) const {
  const KernelSet& kernels = kernels_for(kFloat);
  const int64_t image = stretch.line / ending_.out.shape[1];
  const int64_t row = stretch.line % ending_.out.shape[1];
  const int axis = stretch.goes_down ? 1 : 2;
  const auto part_of = [&](const View& array) {
    const int64_t item = size_of(array.dtype);
    char* start = array.data + image * array.strides[0] + row * array.strides[1] +
                  stretch.column * array.strides[2] + filters.first * item;
    return Matrix{start,         array.dtype,         false, stretch.count,
                  filters.count, array.strides[axis], item};
  };
  const Matrix out = part_of(ending_.out);
  const Matrix residual = ending_.residual ? part_of(*ending_.residual) : Matrix{};
  const Taps& down = stretch.down;
  const Taps& across = stretch.across;
  const int64_t channel = is_depthwise_ ? filters.first : filters.first / group_filters_ * depth_;
  const int64_t tap_bytes = depth_ * kernels.strip * kItem;

  Run run{};
  run.positions = stretch.count;
  run.filters = filters.count;
  run.rows = down.count;
  run.columns = across.count;
  run.depth = depth_;
  run.x_dtype = x_.dtype;
  run.out_dtype = out.dtype;
  run.x = x_.data + image * x_.strides[0] + down.input * x_.strides[1] +
          across.input * x_.strides[2] + channel * size_of(x_.dtype);
  run.x_stride = (stretch.goes_down ? rows_ : columns_).stride * x_.strides[axis];
  run.row_step = rows_.dilation * x_.strides[1];
  run.column_step = columns_.dilation * x_.strides[2];
  // Taps that lie side by side are one long one.
  if (!is_depthwise_ && run.column_step == depth_ * kItem)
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
