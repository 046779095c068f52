#include "cache/key.h"

namespace dnnact {
namespace {

// Beside a dtype.
constexpr int64_t kNumberFlag = 1 << 8;
constexpr int kPackingShift = 9;
constexpr int64_t kAbsent = -1;

uint64_t mix(uint64_t hash, uint64_t word) {
  const uint64_t product = (hash ^ word) * 0x9e3779b97f4a7c15ULL + 1;
  return product ^ (product >> 32);
}

uint64_t mix(uint64_t hash, const Dims& list) {
  hash = mix(hash, list.size());
  for (const int64_t word : list) hash = mix(hash, word);
  return hash;
}

}  // namespace

FieldHashes field_hashes(const Request& request) {
  uint64_t params = 0;
  uint64_t dtypes = request.result_dtype ? 1 + static_cast<uint64_t>(*request.result_dtype) : 0;
  uint64_t shapes = 0;
  uint64_t orders = 0;
  for (size_t i = 0; i < request.parameters.size(); ++i) {
    uint64_t& field = request.op->parameters[i].kind == ParameterKind::kShape ? shapes : params;
    field = mix(field, request.parameters[i]);
  }
  for (const InputSpec& input : request.inputs) {
    orders = mix(orders, static_cast<uint64_t>(input.packing));
    params = mix(params, input.is_present ? 1 : 0);
    if (input.is_present)
      dtypes =
          mix(dtypes, static_cast<uint64_t>(input.dtype) | (input.is_number ? kNumberFlag : 0));
    shapes = mix(shapes, input.shape);
    orders = mix(orders, input.order);
  }
  return {reinterpret_cast<uintptr_t>(request.op),
          params,
          dtypes,
          shapes,
          orders,
          static_cast<uint64_t>(request.backend),
          static_cast<uint64_t>(request.device)};
}

void Key::add_list(const Dims& list) {
  words_.push_back(list.size());
  for (const int64_t word : list) words_.push_back(word);
}

void Key::add_input(const View& view, Packing packing) {
  Dims order;
  find_memory_order(view, order);
  words_.push_back(static_cast<int64_t>(view.dtype) | (view.is_number ? kNumberFlag : 0) |
                   static_cast<int64_t>(packing) << kPackingShift);
  add_list(view.shape);
  add_list(order);
}

void Key::add_absent_input() { words_.push_back(kAbsent); }

Request Key::unpack() const {
  Request request{op_,
                  static_cast<Backend>(words_[0]),
                  static_cast<int>(words_[1]),
                  std::vector<Value>(op_->parameters.size()),
                  std::vector<InputSpec>(op_->inputs.size()),
                  std::nullopt};
  if (words_[2] != kNoDType) request.result_dtype = static_cast<DType>(words_[2]);
  const int64_t* next = words_.begin() + 3;
  const auto read_list = [&next](Dims& list) {
    const int64_t length = *next++;
    list.assign(next, next + length);
    next += length;
  };
  for (Value& value : request.parameters) read_list(value);
  for (InputSpec& input : request.inputs) {
    const int64_t kind = *next++;
    input.is_present = kind != kAbsent;
    if (!input.is_present) continue;
    input.is_number = (kind & kNumberFlag) != 0;
    input.packing = static_cast<Packing>(kind >> kPackingShift);
    input.dtype = static_cast<DType>(kind & (kNumberFlag - 1));
    read_list(input.shape);
    read_list(input.order);
  }
  return request;
}

uint64_t Key::hash() const {
  auto hash = reinterpret_cast<uint64_t>(op_);
  for (const int64_t word : words_) hash = mix(hash, word);
  return hash;
}

}  // namespace dnnact
