#include "ops/conv/parts.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

namespace dnnact::conv {
namespace {

// Each may need a primitive.
constexpr double kMostParts = 1024;
// In multiply-adds, as is a task's work.
constexpr double kWorkPerPart = 2e5;
constexpr double kWorkPerWeight = 40;
// The estimates are rough, so a split must promise much.
constexpr double kMostShare = 0.6;

// A run of outputs along one axis, as a convolution of its own. An empty one has no input.
struct Segment {
  Axis axis;
  int64_t first_input;
  int64_t first_tap;
  int64_t first_output;
};
using Segments = std::vector<Segment>;

int64_t floor_of(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t ceiling_of(int64_t a, int64_t b) { return -floor_of(-a, b); }

Axis of_zeros(int64_t outputs) { return {0, 1, 1, 1, outputs, 0}; }

// With the taps from the first to the last that touch the image for any of these outputs.
Segment segment(const Axis& whole, int64_t first, int64_t end) {
  const int64_t start = first * whole.stride - whole.before;
  const int64_t reach = (end - 1 - first) * whole.stride;
  const int64_t low = std::max<int64_t>(ceiling_of(-start - reach, whole.dilation), 0);
  const int64_t high =
      std::min(floor_of(whole.input - 1 - start, whole.dilation), whole.kernel - 1);
  if (low > high) return {of_zeros(end - first), 0, 0, first};
  const int64_t from = start + low * whole.dilation;
  const int64_t to = start + high * whole.dilation + reach + 1;
  const int64_t first_input = std::max<int64_t>(from, 0);
  const int64_t end_input = std::min(to, whole.input);
  return {{end_input - first_input, high - low + 1, whole.stride, low < high ? whole.dilation : 1,
           first_input - from, to - end_input},
          first_input,
          low,
          first};
}

// Cut where any of these taps enters or leaves the image.
Segments cut_at(const Axis& whole, const std::vector<int64_t>& entering,
                const std::vector<int64_t>& leaving) {
  std::vector<int64_t> cuts{0, whole.output()};
  for (const int64_t edge : {int64_t{0}, whole.input}) {
    for (const int64_t tap : edge == 0 ? entering : leaving) {
      const int64_t output = ceiling_of(edge + whole.before - tap * whole.dilation, whole.stride);
      cuts.push_back(std::clamp<int64_t>(output, 0, whole.output()));
    }
  }
  std::sort(cuts.begin(), cuts.end());
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  Segments segments;
  for (size_t i = 0; i + 1 < cuts.size(); ++i)
    segments.push_back(segment(whole, cuts[i], cuts[i + 1]));
  return segments;
}

// The axis as it is; without the outputs that see only zeros; and with no zeros left at all.
std::vector<Segments> ways_to_cut(const Axis& axis) {
  std::vector<Segments> ways{{{axis, 0, 0, 0}}};
  const int64_t zeros = std::max(axis.before, axis.after);
  if (zeros == 0 || (axis.dilation == 1 && zeros < axis.kernel)) return ways;
  ways.push_back(cut_at(axis, {axis.kernel - 1}, {0}));
  if (static_cast<double>(axis.kernel) > kMostParts) return ways;
  std::vector<int64_t> taps(axis.kernel);
  std::iota(taps.begin(), taps.end(), 0);
  ways.push_back(cut_at(axis, taps, taps));
  return ways;
}

// For one axis. Those of several axes multiply.
struct Totals {
  double parts = 0;
  double products = 0;
  double inputs = 0;
  double taps = 0;
};

Totals totals_of(const Segments& segments) {
  Totals totals{static_cast<double>(segments.size())};
  for (const auto& [axis, input, tap, output] : segments) {
    if (axis.input == 0) continue;
    totals.products += static_cast<double>(axis.output()) * static_cast<double>(axis.kernel);
    totals.inputs += static_cast<double>(axis.before + axis.input + axis.after);
    totals.taps += static_cast<double>(axis.kernel);
  }
  return totals;
}

double work_of(const Geometry& whole, const std::vector<const Segments*>& axes) {
  Totals all{1, 1, 1, 1};
  for (const Segments* segments : axes) {
    const Totals own = totals_of(*segments);
    all = {all.parts * own.parts, all.products * own.products, all.inputs * own.inputs,
           all.taps * own.taps};
  }
  if (all.parts > kMostParts) return std::numeric_limits<double>::infinity();
  const auto batch = static_cast<double>(whole.batch);
  const auto pairs = static_cast<double>(whole.weight_shape()[1] * whole.filters);
  return pairs * (batch * all.products + kWorkPerWeight * all.taps) + kWorkPerPart * all.parts +
         kWorkPerItem * batch * static_cast<double>(whole.channels) * all.inputs;
}

// The `index`th way to take one item from each list, or nothing if there are no more.
template <class List>
std::vector<const typename List::value_type*> combination(const std::vector<const List*>& lists,
                                                          size_t index) {
  std::vector<const typename List::value_type*> items;
  for (const List* list : lists) {
    items.push_back(&(*list)[index % list->size()]);
    index /= list->size();
  }
  if (index > 0) items.clear();
  return items;
}

Part part_of(const Geometry& whole, const std::vector<const Segment*>& segments) {
  Part part{whole, false, {}, {}, {}};
  part.sizes.axes.clear();
  for (const Segment* own : segments) {
    part.is_empty = part.is_empty || own->axis.input == 0;
    part.sizes.axes.push_back(own->axis);
    part.first_input.push_back(own->first_input);
    part.first_tap.push_back(own->first_tap);
    part.first_output.push_back(own->first_output);
  }
  if (!part.is_empty) return part;
  part.sizes.channels = part.sizes.groups = 1;
  for (Axis& axis : part.sizes.axes) axis = of_zeros(axis.output());
  return part;
}

View sliced(View view, int first_axis, const Dims& first, const Dims& shape) {
  for (int i = 0; i < first.size(); ++i) view.data += first[i] * view.strides[first_axis + i];
  view.shape = shape;
  return view;
}

}  // namespace

View Part::inputs_of(View x) const {
  return sliced(std::move(x), 1, first_input, sizes.input_shape());
}

View Part::taps_of(View weight) const {
  static float zero = 0;
  if (!is_empty) return sliced(std::move(weight), 2, first_tap, sizes.weight_shape());
  return {{DType::kFloat32, sizes.weight_shape(), Dims(weight.shape.size(), 0)},
          reinterpret_cast<char*>(&zero)};
}

View Part::outputs_of(View y) const {
  return sliced(std::move(y), 1, first_output, sizes.output_shape());
}

std::vector<Part> split(const Geometry& whole) {
  std::array<std::vector<Segments>, 3> ways;
  std::vector<const std::vector<Segments>*> lists(whole.axes.size());
  for (int i = 0; i < whole.axes.size(); ++i) lists[i] = &(ways[i] = ways_to_cut(whole.axes[i]));

  std::vector<const Segments*> best = combination(lists, 0);
  double least = kMostShare * work_of(whole, best);
  for (size_t i = 1; !combination(lists, i).empty(); ++i) {
    if (const double work = work_of(whole, combination(lists, i)); work < least) {
      least = work;
      best = combination(lists, i);
    }
  }
  std::vector<Part> parts;
  for (size_t i = 0; !combination(best, i).empty(); ++i)
    parts.push_back(part_of(whole, combination(best, i)));
  return parts;
}

}  // namespace dnnact::conv
