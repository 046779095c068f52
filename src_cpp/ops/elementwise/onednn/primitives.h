// One pass of an operation as oneDNN primitives of a few fixed lengths. Any array is cut into
// those, so a new length costs no JIT compilation.
#pragma once

#include <array>
#include <string>

#include "ops/elementwise/cpu/flat.h"
#include "ops/elementwise/onednn/recipes.h"

namespace dnnact::elementwise {

constexpr int64_t kLengths[] = {131072, 16384, 4096, 1024, 256, kLongestBlock};
// A piece that is staged or checked must stay in the L2 cache.
constexpr int kFirstCachedLength = 1;
constexpr int kLengthCount = std::size(kLengths);

class Primitives : public TileEngine {
 public:
  // Backward takes the forward descriptors as its hint. Call it within onednn::compile.
  Primitives(const FormulaInfo& formula, const Reals& reals, Pass pass, const Primitives* forward);

  void run(const Tile& tile) const override;
  std::optional<int64_t> best_length(int64_t share) const override;
  int count() const { return kLengthCount - first_length_; }
  const std::string& implementation() const { return implementation_; }

 private:
  dnnl::primitive_desc describe(int length, const Primitives* forward) const;
  bool runs_in_place(const Tile& tile) const;
  void run_piece(int length, const Tile& piece) const;
  void repair(const Tile& piece, char* const* data, int64_t count) const;
  void execute(int length, char* const* data) const;

  const Recipe recipe_;
  const Kernel formula_;
  const bool checks_;
  const int first_length_;                 // only an unchecked forward pass gains from the longest
  std::array<int, kSlotCount> arguments_;  // oneDNN's id for each slot, or 0
  std::array<dnnl::primitive_desc, kLengthCount> descriptors_;
  std::array<dnnl::primitive, kLengthCount> primitives_;
  std::array<size_t, kLengthCount> scratchpad_bytes_{};
  std::string implementation_;
};

}  // namespace dnnact::elementwise
