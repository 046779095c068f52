#include "core/key.h"

#include <cstring>

namespace dnnact {
namespace {

uint64_t mix(uint64_t hash, uint64_t word) {
  const uint64_t product = (hash ^ word) * 0x9e3779b97f4a7c15ULL + 1;
  return product ^ (product >> 32);
}

uint64_t mix(uint64_t hash, const Dims& dims) {
  hash = mix(hash, dims.size());
  for (const int64_t size : dims) hash = mix(hash, size);
  return hash;
}

uint64_t bits_of(double value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

uint64_t kind_of(const InputKey& input) {
  return 2 * static_cast<uint64_t>(input.dtype) + (input.weak ? 1 : 0);
}

bool same(const InputKey& a, const InputKey& b) {
  return kind_of(a) == kind_of(b) && a.shape == b.shape && a.order == b.order;
}

}  // namespace

FieldHashes Key::field_hashes() const {
  return {static_cast<uint64_t>(op->is_variant ? op->id - 1 : op->id),
          mix(mix(mix(op->is_variant ? 1 : 0, bits_of(reals[0])), bits_of(reals[1])), axis),
          8 * kind_of(inputs[0]) + kind_of(inputs[1]),
          mix(mix(0, inputs[0].shape), inputs[1].shape),
          mix(mix(0, inputs[0].order), inputs[1].order),
          static_cast<uint64_t>(backend),
          static_cast<uint64_t>(device)};
}

uint64_t Key::hash() const {
  uint64_t hash = 0;
  for (const uint64_t field : field_hashes()) hash = mix(hash, field);
  return hash;
}

bool Key::operator==(const Key& other) const {
  return op == other.op && reals == other.reals && axis == other.axis && backend == other.backend &&
         device == other.device && same(inputs[0], other.inputs[0]) &&
         same(inputs[1], other.inputs[1]);
}

}  // namespace dnnact
