// An immutable copy of a weight. Its identity, unlike an array's, says that its values are the
// same.
#pragma once

#include <memory>

#include "base/view.h"

namespace dnnact {

// Safe from any thread.
class PackedWeight {
 public:
  // The values, in some layout.
  struct Storage {
    virtual ~Storage() = default;
    // They may lie plainly in C order.
    virtual const View* plain() const { return nullptr; }
    // Into a dense array in C order, of the weight's own dtype.
    virtual void unpack(const View& to) const = 0;
  };

  explicit PackedWeight(const View& source);

  const Layout& layout() const { return layout_; }
  std::shared_ptr<const Storage> storage() const;
  // With the same values. Make it within onednn::compile, whose lock keeps other threads from
  // making another.
  void replace(std::shared_ptr<const Storage> storage) const;

 private:
  const Layout layout_;
  mutable std::shared_ptr<const Storage> storage_;
};

}  // namespace dnnact
