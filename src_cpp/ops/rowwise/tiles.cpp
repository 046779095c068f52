#include "ops/rowwise/tiles.h"

#include "ops/elementwise/copy.h"
#include "runtime/cache_sizes.h"

namespace dnnact::rowwise {
namespace {

// A tile of each array stays in or near the first-level cache.
constexpr int64_t kTileItems = 4096;
constexpr int64_t kRowsPerLine = 16;
constexpr int64_t kFewestItems = 256;
// A column's sum takes this many terms in a row, which bounds its error.
constexpr int64_t kMostTerms = 32;
constexpr int64_t kTasksWanted = 8;

}  // namespace

int64_t usual_height(Form form, int64_t length) {
  if (form == Form::kAcross)
    return std::min<int64_t>(round_up(kTileItems / 2 / length, kRowsPerLine), 1024);
  return std::clamp<int64_t>(kTileItems / length, 1, kMostTerms);
}

Tiles::Tiles(const std::array<const View*, kSlotCount>& arrays, const Dims& order, Form form,
             DType compute, bool has_sums, bool accumulate)
    : form_(form), compute_(compute), accumulate_(accumulate) {
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (arrays[slot] == nullptr) continue;
    View& view = views_[slot].emplace(*arrays[slot]);
    for (int i = 0; i < order.size(); ++i) {
      view.shape[i] = arrays[slot]->shape[static_cast<int>(order[i])];
      view.strides[i] = arrays[slot]->strides[static_cast<int>(order[i])];
    }
  }
  const View& x = *views_[kIn];  // NOLINT(bugprone-unchecked-optional-access): every pass has it
  const int64_t length = x.shape.back();
  run_axis_ = merge();
  if (run_axis_ > 0 && x.shape[run_axis_] * length < kFewestItems) {
    out_ = views_[kOut];
    for (int slot = 0; slot < kSlotCount; ++slot) {
      std::optional<View>& view = views_[slot];
      if (!view) continue;
      copies_[slot] = std::make_unique<Temporary>(compute, view->shape);
      if (slot != kOut || accumulate) elementwise::copy(*view, copies_[slot]->view());
      view = copies_[slot]->view();
    }
    run_axis_ = merge();
  }

  const int64_t run = x.shape[run_axis_];
  const bool is_transposed = x.strides[run_axis_] == size_of(x.dtype) && form != Form::kWhole;
  height_ = usual_height(form, length);
  // Each column is a stream of its own, of which a tile should take many lines. The copies of two
  // arrays stay in the second-level cache.
  const int64_t staged_items = second_level_bytes() / 16;
  if (is_transposed)
    height_ = std::max(
        round_up(height_, kRowsPerLine),
        has_sums ? 0 : std::min<int64_t>(staged_items / length / kRowsPerLine, 32) * kRowsPerLine);
  height_ = std::min({height_, run, has_sums ? 8 * kMostTerms : run});
  per_run_ = divide_up(run, height_);
  count_ = element_count(x.shape) / length / run * per_run_;
  if (!has_sums) return;
  // Each task has sums to clear and to add, which a few rows must repay.
  const int64_t most = form == Form::kAcross ? 8 : std::max<int64_t>(kMostTerms / height_, 1);
  bundle_ = std::min(std::max(count_ / kTasksWanted, divide_up(4, height_)), most);
}

int Tiles::merge() {
  SmallVector<View*> present;
  for (std::optional<View>& view : views_) {
    if (view) present.push_back(&*view);
  }
  return merge_axes(present, present[0]->shape.size() - 1) - 1;
}

bool Tiles::suits(const Matrix& matrix) const {
  return matrix.dtype == compute_ &&
         (form_ == Form::kAcross ? matrix.transposed() : matrix).has_plain_rows() &&
         (form_ != Form::kWhole || matrix.row_stride == matrix.columns * size_of(compute_));
}

void Tiles::open(int64_t index, Buffers& buffers, Tile& tile) const {
  const int64_t first = index % per_run_ * height_;
  const bool is_across = form_ == Form::kAcross;
  buffers.staged = {};
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const std::optional<View>& view = views_[slot];
    if (!view) continue;
    const int64_t stride = view->strides[run_axis_];
    tile.rows = std::min(height_, view->shape[run_axis_] - first);
    const Matrix own{view->data + offset_of(*view, run_axis_, index / per_run_) + first * stride,
                     view->dtype,
                     view->byte_swapped,
                     tile.rows,
                     tile.length,
                     stride,
                     view->strides.back()};
    Matrix used = own;
    if (!suits(own) || (slot == kOut && accumulate_)) {
      char* data = buffers.scratch[slot].take(height_ * tile.length * size_of(compute_));
      used = is_across ? Matrix::dense(data, compute_, tile.length, tile.rows).transposed()
                       : Matrix::dense(data, compute_, tile.rows, tile.length);
      if (slot == kOut) {
        buffers.staged = used;
        buffers.target = own;
      } else {
        copy(own, used);
      }
    }
    (slot == kIn ? tile.x
     : slot == kIncoming
         ? tile.dy
         : tile.out) = {used.data, is_across ? used.column_stride : used.row_stride};
  }
}

void Tiles::close(const Buffers& buffers) const {
  if (buffers.staged.data == nullptr) return;
  accumulate_ ? elementwise::copy_alone(buffers.staged.view(), buffers.target.view(), true)
              : copy(buffers.staged, buffers.target);
}

void Tiles::finish() const {
  if (out_) elementwise::copy(copies_[kOut]->view(), *out_);
}

}  // namespace dnnact::rowwise
