#include "ops/packed_weight.h"

#include "ops/elementwise/copy.h"
#include "runtime/locks.h"
#include "runtime/pool.h"

namespace dnnact {
namespace {

class PlainStorage : public PackedWeight::Storage {
 public:
  PlainStorage(const Layout& layout, const View& source)
      : buffer_(element_count(layout.shape) * size_of(layout.dtype), pool::Buffer::kLasting),
        view_{layout, buffer_.data()} {
    elementwise::copy(source, view_);
  }

  const View* plain() const override { return &view_; }
  void unpack(const View& to) const override { elementwise::copy(view_, to); }

 private:
  pool::Buffer buffer_;
  View view_;
};

}  // namespace

PackedWeight::PackedWeight(const View& source)
    : layout_(dense_layout(source.dtype, source.shape, {})),
      storage_(std::make_shared<PlainStorage>(layout_, source)) {}

std::shared_ptr<const PackedWeight::Storage> PackedWeight::storage() const {
  const std::lock_guard lock(locks().shared_code);
  return storage_;
}

void PackedWeight::replace(std::shared_ptr<const Storage> storage) const {
  const std::lock_guard lock(locks().shared_code);
  storage_.swap(storage);
}

}  // namespace dnnact
