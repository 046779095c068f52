#include "ops/elementwise/cpu/transpose.h"

#include <cstring>

#include "base/rounding.h"
#include "ops/elementwise/cpu/flat.h"
#include "runtime/team.h"

namespace dnnact::elementwise {
namespace {

constexpr int64_t kStreams = 16;
constexpr int64_t kBlockItems = 8192;
constexpr int64_t kFewestItems = 64;
constexpr int64_t kItemsPerThread = 32768;

int dense_axis(const View& view) {
  int axis = view.shape.size() - 1;
  while (axis >= 0 && (view.shape[axis] == 1 || view.strides[axis] != size_of(view.dtype))) --axis;
  return axis;
}

// Between a half and float32.
void convert_rows(Port from, Port to, int64_t rows, int64_t count) {
  if (from.row_stride == count * from.step && to.row_stride == count * to.step)
    return convert(from, to, rows * count);
  for (; rows > 0; --rows, from.data += from.row_stride, to.data += to.row_stride)
    convert(from, to, count);
}

// Between 16 and 32 bits, unchanged. On a row as short as 16, `convert` would mostly be overhead.
template <class From, class To>
void resize_rows(Port from, Port to, int64_t rows, int64_t count) {
  for (; rows > 0; --rows, from.data += from.row_stride, to.data += to.row_stride) {
    const auto resize = [source = from.data, target = to.data](int64_t first, auto length) {
      From items[length];
      To resized[length];
      std::memcpy(items, source + first * sizeof(From), sizeof items);
      for (int i = 0; i < length; ++i) resized[i] = static_cast<To>(items[i]);
      std::memcpy(target + first * sizeof(To), resized, sizeof resized);
    };
    int64_t done = 0;
    for (; done + 8 <= count; done += 8) resize(done, std::integral_constant<int, 8>{});
    for (; done < count; ++done) resize(done, std::integral_constant<int, 1>{});
  }
}

Port rows_port(char* data, DType dtype, int64_t row_stride) {
  Port port = dense_port(data, dtype);
  port.row_stride = row_stride;
  return port;
}

void transpose_block(const Port& from, const Port& to, int64_t rows, int64_t columns) {
  const DType compute = compute_type(from.dtype);
  alignas(64) char widened[2][kBlockItems * sizeof(float)];
  const Port source =
      from.dtype == compute ? from : rows_port(widened[0], compute, columns * size_of(compute));
  const Port target =
      to.dtype == compute ? to : rows_port(widened[1], compute, rows * size_of(compute));
  const bool keeps_bits = from.dtype == to.dtype;
  if (from.dtype != compute)
    (keeps_bits ? resize_rows<uint16_t, uint32_t> : convert_rows)(from, source, rows, columns);
  kernels_for(compute).transpose(source.data, source.row_stride, target.data, target.row_stride,
                                 rows, columns);
  if (to.dtype != compute)
    (keeps_bits ? resize_rows<uint32_t, uint16_t> : convert_rows)(target, to, columns, rows);
}

}  // namespace

bool try_transposing(const View& from, const View& to, bool on_team) {
  if (from.shape != to.shape || from.byte_swapped || to.byte_swapped ||
      compute_type(from.dtype) != compute_type(to.dtype) || dense_axis(from) == dense_axis(to))
    return false;
  View source = from;
  View target = to;
  merge_axes({&source, &target}, to.shape.size());
  const int across = dense_axis(source);
  const int down = dense_axis(target);
  if (across < 0 || down < 0 || across == down) return false;
  const int64_t rows = source.shape[down];
  const int64_t columns = source.shape[across];
  if (rows * columns < kFewestItems) return false;

  // Rows that lie far apart are each a stream, and the processor follows only a few long ones.
  const int64_t source_stride = source.strides[down];
  const int64_t target_stride = target.strides[across];
  const bool source_is_wider = std::abs(source_stride) > std::abs(target_stride);
  const int64_t streams = std::min(source_is_wider ? rows : columns, kStreams);
  const int64_t run = kBlockItems / streams / 16 * 16;
  const int64_t height = source_is_wider ? streams : run;
  const int64_t width = source_is_wider ? run : streams;

  // The two axes now count blocks.
  Layout row_of{DType::kFloat32, {}, Dims(source.shape.size(), 0)};
  Layout column_of = row_of;
  row_of.strides[down] = column_of.strides[across] = 1;
  row_of.shape = column_of.shape = source.shape;
  for (Layout* layout : std::initializer_list<Layout*>{&source, &target, &row_of, &column_of}) {
    layout->shape[down] = divide_up(rows, height);
    layout->shape[across] = divide_up(columns, width);
    layout->strides[down] *= height;
    layout->strides[across] *= width;
  }
  Team(on_team ? element_count(to.shape) / kItemsPerThread : 1)
      .for_each(element_count(source.shape), [&](int64_t block) {
        const auto offset = [block](const Layout& layout) {
          return offset_of(layout, layout.shape.size(), block);
        };
        transpose_block(rows_port(source.data + offset(source), source.dtype, source_stride),
                        rows_port(target.data + offset(target), target.dtype, target_stride),
                        std::min(height, rows - offset(row_of)),
                        std::min(width, columns - offset(column_of)));
      });
  return true;
}

}  // namespace dnnact::elementwise
