#include "ops/attention/plan.h"

#include "base/rounding.h"
#include "ops/attention/problem.h"
#include "ops/attention/simd/kernel_set.h"
#include "runtime/isa.h"
#include "runtime/pool.h"
#include "runtime/team.h"

namespace dnnact::attention {
namespace {

// About 20 microseconds' worth.
constexpr double kProductsPerTask = 800'000;
// Reading a key takes as long as multiplying it by so many queries.
constexpr int64_t kRowsPerRead = 4;
// Up to so many queries give the threads too little, so those share out the keys.
constexpr int64_t kMostRowsToSplit = 64;
constexpr int64_t kShortestSegment = 4 * kKeyBlock;
constexpr int64_t kMostSegments = 64;
// Sums start afresh in each segment, which bounds their rounding error.
constexpr int64_t kLongestSegment = 64 * kKeyBlock;
// A block's queries and sums should stay in the second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;

// Fewer queries or keys do not repay their rounding. Deeper ones would keep fewer than 12 bits.
constexpr int64_t kFewestRounded = 64;
constexpr int64_t kDeepestRounded = 512;

// An array with the axes (..., heads, rows, columns), in which a broadcast axis has stride 0.
class Heads {
 public:
  Heads(const View* view, const Dims& query)
      : layout_{DType::kFloat32, query, Dims(query.size(), 0)} {
    if (view == nullptr) return;
    data_ = view->data;
    const int rank = query.size();
    for (int axis = rank - view->shape.size(), own = 0; axis < rank; ++axis, ++own)
      layout_.strides[axis] = view->shape[own] == 1 ? 0 : view->strides[own];
    head_stride_ = rank > 2 ? layout_.strides[rank - 3] : 0;
    operand = {view->dtype, view->byte_swapped, layout_.strides[rank - 2],
               layout_.strides[rank - 1]};
  }

  char* start(int outer_rank, int64_t outer) const {
    return data_ + offset_of(layout_, outer_rank, outer);
  }
  int64_t offset(int64_t head, int64_t row) const {
    return head * head_stride_ + row * operand.row_stride;
  }

  Operand operand{};

 private:
  Layout layout_;
  char* data_ = nullptr;
  int64_t head_stride_ = 0;
};

// One call's arrays.
class Job {
 public:
  Job(const Problem& problem, Products products, const Arguments& arguments)
      : problem_(problem),
        products_(products),
        query_(arguments.inputs[kQuery], arguments.inputs[kQuery]->shape),
        key_(arguments.inputs[kKey], arguments.inputs[kQuery]->shape),
        value_(arguments.inputs[kValue], arguments.inputs[kQuery]->shape),
        mask_(arguments.inputs[kMask], arguments.inputs[kQuery]->shape),
        out_(arguments.outputs[0], arguments.inputs[kQuery]->shape),
        has_mask_(arguments.inputs[kMask] != nullptr) {}

  // The heads that share a key lie side by side, so neighbours see the same keys under `causal`.
  Block block(int64_t item, int64_t first, int64_t count, Row* rows) const {
    const int64_t outer = item / problem_.key_heads;
    const int64_t key_head = item % problem_.key_heads;
    const auto start = [&](const Heads& array) { return array.start(problem_.outer_rank, outer); };
    const char* query = start(query_);
    const char* mask = start(mask_);
    char* out = start(out_);
    int64_t position = first / problem_.sharing;
    int64_t sharer = first % problem_.sharing;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t head = key_head * problem_.sharing + sharer;
      rows[i] = {query + query_.offset(head, position), mask + mask_.offset(head, position),
                 out + out_.offset(head, position), problem_.causal ? position + 1 : problem_.keys,
                 0};
      if (++sharer == problem_.sharing) sharer = 0, ++position;
    }
    if (mask_.operand.dtype == DType::kFloat64 && problem_.dtype != DType::kFloat64)
      find_mask_peaks(rows, count);
    return {query_.operand,
            key_.operand,
            value_.operand,
            mask_.operand,
            out_.operand,
            start(key_) + key_.offset(key_head, 0),
            start(value_) + value_.offset(key_head, 0),
            rows,
            count,
            problem_.depth,
            problem_.value_depth,
            problem_.scale,
            has_mask_,
            products_};
  }

 private:
  void find_mask_peaks(Row* rows, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) {
      Row& row = rows[i];
      const bool repeats = i > 0 && row.mask == rows[i - 1].mask && row.keys == rows[i - 1].keys;
      row.mask_peak = repeats
                          ? rows[i - 1].mask_peak
                          : mask_peak(row.mask, mask_.operand, std::min(row.keys, problem_.keys));
    }
  }

  const Problem& problem_;
  const Products products_;
  const Heads query_;
  const Heads key_;
  const Heads value_;
  const Heads mask_;
  const Heads out_;
  const bool has_mask_;
};

// The shape of an item alone chooses the kernel and the segments. So its bits depend neither on the
// batch nor on the threads.
class AttentionPlan : public Plan {
 public:
  AttentionPlan(const Key& source, bool may_round)
      : Plan(source, source.unpack()),
        problem_(request),
        kernels_(kernels_for(compute_type(problem_.dtype))),
        form_(problem_.rows() <= kFewRows ? kernels_.few_queries : kernels_.many_queries),
        products_(may_round ? rounded_products() : Products::kFloats),
        segment_(segment_length(problem_)),
        segments_(std::max<int64_t>(divide_up(problem_.keys, segment_), 1)) {
    const InputSpec& query = request.inputs[kQuery];
    Dims shape = query.shape;
    shape.back() = problem_.value_depth;
    results = {dense_layout(problem_.dtype, shape, query.order)};
    if (request.backend == Backend::kAuto) reason = "oneDNN has no attention";

    const int64_t seen =
        problem_.causal ? std::min(problem_.keys, problem_.queries / 2 + 1) : problem_.keys;
    double products = 1;
    for (const int64_t factor : {problem_.items, problem_.rows() + kRowsPerRead, seen + 1,
                                 problem_.depth + problem_.value_depth + 16})
      products *= static_cast<double>(factor);
    multiplications = products;
    is_passing = problem_.queries == 1 && problem_.keys > 1;
    useful_ = static_cast<int64_t>(std::min(products / kProductsPerTask, 1e6));
  }

  bool is_long(Pass /*pass*/) const override { return useful_ > 1; }
  bool may_overwrite(Pass /*pass*/, int /*output*/, int /*input*/) const override { return false; }
  std::string implementation() const override {
    const char* form = problem_.rows() <= kFewRows ? ":dot" : ":outer";
    return std::string("simd:") + isa_name() + (products_ == Products::kFloats ? form : ":int16");
  }
  Extent extent(int /*result*/, int axis) const override {
    return Extent::of(axis == results[0].shape.size() - 1 ? kValue : kQuery, axis);
  }

  void run(const Arguments& arguments) const override {
    if (element_count(results[0].shape) == 0) return;
    const Job job(problem_, products_, arguments);
    const Team team(useful_);
    // Blocks differ in their work under a mask, so there are more than the usual two for a thread.
    const int64_t wanted =
        team.size() == 1 ? 1 : std::min<int64_t>(useful_, 4 * int64_t{team.size()});
    const bool splits_keys =
        problem_.rows() <= kMostRowsToSplit && segments_ > 1 && problem_.items < wanted;
    splits_keys ? by_segment(job, team) : by_block(job, team, divide_up(wanted, problem_.items));
  }

 private:
  Products rounded_products() const {
    const bool gains = problem_.rows() >= kFewestRounded && problem_.keys >= kFewestRounded;
    const bool fits = problem_.depth > 0 && problem_.depth <= kDeepestRounded;
    if (!kernels_.has_words || !gains || !fits) return Products::kFloats;
    return has_dot_products ? Products::kWordsWithVnni : Products::kWords;
  }

  static int64_t segment_length(const Problem& problem) {
    if (problem.rows() > kMostRowsToSplit) return kLongestSegment;
    return std::clamp(round_up(divide_up(problem.keys, kMostSegments), kKeyBlock), kShortestSegment,
                      kLongestSegment);
  }

  int64_t scratch_bytes(int64_t rows) const {
    return form_.scratch_bytes(rows, std::min(problem_.keys, kKeyBlock), problem_.depth,
                               problem_.value_depth);
  }

  void attend(const Block& block, int64_t segment, char* scratch, char* sums) const {
    const int64_t last = std::min((segment + 1) * segment_, problem_.keys);
    form_.attend(block, segment * segment_, last, scratch, sums);
  }

  void by_block(const Job& job, const Team& team, int64_t fewest_blocks) const {
    const int64_t rows = problem_.rows();
    const int64_t row_bytes =
        (problem_.depth + 2 * problem_.value_depth) * size_of(compute_type(problem_.dtype));
    // Blocks hold whole strips, since what a strip skips decides the order of its sums.
    const int64_t strips = divide_up(rows, kernels_.strip);
    const int64_t most =
        std::max<int64_t>(std::min(kMostRows, kBlockBytes / row_bytes) / kernels_.strip, 1);
    const int64_t blocks =
        rows <= kFewRows ? 1 : std::clamp(fewest_blocks, divide_up(strips, most), strips);
    const int64_t height = blocks == 1 ? rows : divide_up(strips, blocks) * kernels_.strip;
    const auto first_of = [&](int64_t index) {
      const int64_t strip = index * (strips / blocks) + std::min(index, strips % blocks);
      return std::min(strip * kernels_.strip, rows);
    };
    const int64_t sums_bytes = kernels_.sums_bytes(height, problem_.value_depth);
    team.share(problem_.items * blocks, [&](Team::Member& member) {
      const pool::Buffer memory(2 * sums_bytes + scratch_bytes(height));
      char* total = memory.data();
      char* part = total + sums_bytes;
      Row storage[kMostRows];
      member.for_each([&](int64_t task) {
        // Under `causal` the last block has the most work, so it goes first.
        const int64_t index = blocks - 1 - task % blocks;
        const int64_t first = first_of(index);
        const Block block = job.block(task / blocks, first, first_of(index + 1) - first, storage);
        for (int64_t segment = 0; segment < segments_; ++segment) {
          attend(block, segment, part + sums_bytes, segment == 0 ? total : part);
          if (segment > 0) kernels_.merge(block, part, total);
        }
        kernels_.finish(block, total);
      });
    });
  }

  void by_segment(const Job& job, const Team& team) const {
    const int64_t rows = problem_.rows();
    const int64_t sums_bytes = kernels_.sums_bytes(rows, problem_.value_depth);
    const pool::Buffer parts(problem_.items * segments_ * sums_bytes);
    std::vector<std::atomic<int64_t>> finished(problem_.items);
    // Made once for all segments, since that may read whole rows of the mask.
    std::vector<Row> storage(problem_.items * rows);
    std::vector<Block> blocks(problem_.items);
    for (int64_t item = 0; item < problem_.items; ++item)
      blocks[item] = job.block(item, 0, rows, &storage[item * rows]);
    team.share(problem_.items * segments_, [&](Team::Member& member) {
      const pool::Buffer scratch(scratch_bytes(rows));
      member.for_each([&](int64_t task) {
        const int64_t item = task / segments_;
        const Block& block = blocks[item];
        attend(block, task % segments_, scratch.data(), parts.data() + task * sums_bytes);
        // Whoever ends an item's last segment merges them all, in order.
        if (++finished[item] < segments_) return;
        char* total = parts.data() + item * segments_ * sums_bytes;
        for (int64_t segment = 1; segment < segments_; ++segment)
          kernels_.merge(block, total + segment * sums_bytes, total);
        kernels_.finish(block, total);
      });
    });
  }

  const Problem problem_;
  const KernelSet& kernels_;
  const KernelSet::Form& form_;
  const Products products_;
  const int64_t segment_;
  const int64_t segments_;
  int64_t useful_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const Key& key, bool may_round) {
  return std::make_unique<AttentionPlan>(key, may_round);
}

}  // namespace dnnact::attention
