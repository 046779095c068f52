#include "ops/elementwise/cuda/launch.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

#include "base/errors.h"
#include "ops/elementwise/cuda/arguments.h"
#include "runtime/locks.h"

namespace dnnact::elementwise::gpu {
namespace {

static_assert(kSlots == kSlotCount && kInputs == kOutX && sizeof(Arguments) <= 4096);

// Enough to fill a large GPU. It is fixed, so that a sum's order is the same on every device.
constexpr int64_t kBlocksWanted = 1024;
constexpr int64_t kLeastPacksPerThread = 8;

struct Launch {
  std::string kernel;
  int64_t blocks;
  int64_t parts;  // the grid's second dimension
  Arguments arguments;
};

bool in_memory(const Operand& operand) { return operand.source == Operand::Source::kMemory; }

int log2_up(int64_t value) { return value <= 1 ? 0 : 64 - __builtin_clzll(value - 1); }

std::vector<int> widths_of(const Module& module) {
  // Halves also come in packs of four, for rows such as 12 long.
  if (module.full_width() == 8) return {8, 4, 1};
  return {module.full_width(), 1};
}

// Whether every pack of `width` elements is one aligned access, or one repeated element.
bool packs_are_aligned(const Job& job, int width) {
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!in_memory(job.operands[slot])) continue;
    const int64_t item = size_of(job.operands[slot].dtype);
    const int64_t step = job.axes[0].strides[slot];
    if (width > 1 && step != 0 && step != item) return false;
    const int64_t alignment = step == 0 ? item : item * width;
    auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(job.operands[slot].data));
    for (int i = width > 1 ? 1 : 0; i < job.axes.size(); ++i) bits |= job.axes[i].strides[slot];
    if (bits % alignment != 0) return false;
  }
  return true;
}

int choose_width(const Job& job, const Module& module) {
  for (const int width : widths_of(module)) {
    if (job.axes[0].size % width == 0 && packs_are_aligned(job, width)) return width;
  }
  refuse(Fault::kUnsupported, "a CUDA array must be aligned to its element size");
}

DeviceAxis device_axis(const Axis& axis, int64_t width) {
  DeviceAxis result{};
  result.size = axis.size / width;
  result.shift = log2_up(axis.size / width);
  const __uint128_t excess = (uint64_t{1} << result.shift) - result.size;
  result.magic = static_cast<uint64_t>((excess << 64) / result.size) + 1;
  for (int slot = 0; slot < kSlotCount; ++slot) result.strides[slot] = axis.strides[slot] * width;
  return result;
}

// `summed` is an output slot, or 0 for none.
Arguments pack_arguments(const Job& job, int width, int summed) {
  if (job.axes.size() > kMostAxes) refuse(Fault::kUnsupported, "too many axes for a CUDA kernel");
  Arguments args{};
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const Operand& operand = job.operands[slot];
    if (in_memory(operand)) args.data[slot] = operand.data;
    if (operand.source == Operand::Source::kNumber && slot < kInputs) {
      std::memcpy(&args.numbers[slot], operand.data, sizeof(double));
    }
    args.steps[slot] = job.axes[0].strides[slot];
  }
  std::copy(job.reals.begin(), job.reals.end(), args.reals);
  args.random_key = job.random_key;
  args.accumulate = job.accumulate ? 1 : 0;
  args.summed_slot = summed;
  args.kept_count = args.summed_count = 1;
  for (const bool summing : {false, true}) {
    for (int i = 0; i < job.axes.size(); ++i) {
      if (summing != (summed != 0 && job.axes[i].strides[summed] == 0)) continue;
      const DeviceAxis axis = device_axis(job.axes[i], i == 0 ? width : 1);
      args.axes[args.kept_rank + args.summed_rank] = axis;
      ++(summing ? args.summed_rank : args.kept_rank);
      (summing ? args.summed_count : args.kept_count) *= static_cast<int64_t>(axis.size);
    }
  }
  return args;
}

Launch map_launch(const Job& job, const Module& module) {
  const int full = module.full_width();
  if (job.axes.size() == 1 && packs_are_aligned(job, full)) {
    const Arguments args = pack_arguments(job, 1, 0);
    const int64_t threads = args.kept_count / full + args.kept_count % full;
    return {"flat", divide_up(threads, kBlockThreads), 1, args};
  }
  const int width = choose_width(job, module);
  const Arguments args = pack_arguments(job, width, 0);
  return {"map_" + std::to_string(width), divide_up(args.kept_count, kBlockThreads), 1, args};
}

Launch sum_launch(const Job& job, int slot, int width, const std::string& kernel, bool may_part) {
  Arguments args = pack_arguments(job, width, slot);
  const bool rows = job.axes[0].strides[slot] == 0;
  const int64_t fast_count = rows ? args.summed_count : args.kept_count;
  const int64_t slow_count = rows ? args.kept_count : args.summed_count;
  // Up to a warp along the fastest axis; more only where the other direction cannot use them.
  const int block = log2_up(kBlockThreads);
  const int fast =
      std::max(std::min(log2_up(fast_count), log2_up(kWarpThreads)), block - log2_up(slow_count));
  const int64_t summing_lanes = int64_t{1} << (rows ? fast : block - fast);
  const int64_t blocks = divide_up(args.kept_count, kBlockThreads / summing_lanes);
  const int64_t worthwhile = args.summed_count / (summing_lanes * kLeastPacksPerThread);
  const int64_t wanted = may_part ? std::min(kBlocksWanted / blocks, worthwhile) : 1;
  args.sums_rows = rows ? 1 : 0;
  args.fast_lanes_log2 = fast;
  args.part_length =
      divide_up(args.summed_count, std::max<int64_t>(wanted, 1) * summing_lanes) * summing_lanes;
  return {kernel, blocks, divide_up(args.summed_count, args.part_length), args};
}

void add_sum(const Job& job, const Module& module, int slot, cuda::Stream& stream,
             std::vector<Launch>& launches) {
  const int width = choose_width(job, module);
  const std::string kernel = "sum_" + std::to_string(width);
  const Launch whole = sum_launch(job, slot, width, kernel, true);
  if (whole.parts == 1) return launches.push_back(whole);

  Job split = job;
  const int64_t part_bytes = make_dense(split, slot, job.compute);
  split.operands[slot].data = stream.allocate(part_bytes * whole.parts);
  launches.push_back(sum_launch(split, slot, width, kernel, true));
  launches.back().arguments.part_bytes = part_bytes;
  launches.push_back(sum_launch(combine_job(split, job, slot, whole.parts, part_bytes), kOutX, 1,
                                slot == kOutX ? "combine_x" : "combine_y", false));
}

std::string source_of(const Module& module) {
  const FormulaInfo& formula = *module.formula;
  std::string text = "// " + formula.name + "\n#include \"ops/elementwise/cuda/kernels.cuh\"\n";
  text += "using namespace dnnact::elementwise::gpu;\nusing Module = Kernels<" +
          std::to_string(formula.row) + ", " + std::to_string(static_cast<int>(module.pass)) +
          ", " + name_of(module.compute);
  for (const DType dtype : module.dtypes) (text += ", ") += name_of(dtype);
  text += ">;\n";
  const auto add = [&text](const std::string& name, const std::string& body) {
    text += "DNNACT_KERNEL(" + name + ", Module::" + body + ")\n";
  };
  const bool sums =
      formula.copies || (formula.input_count() == 2 && module.pass == Pass::kBackward);
  add("flat", "flat<" + std::to_string(module.full_width()) + ">");
  for (const int width : widths_of(module)) {
    const std::string number = std::to_string(width);
    add("map_" + number, "map<" + number + ">");
    if (sums) add("sum_" + number, "sum<" + number + ">");
  }
  if (sums) add("combine_x", "combine_x");
  if (sums && !formula.copies) add("combine_y", "combine_y");
  return text;
}

}  // namespace

Module Module::of(const Job& job) {
  // A slot that is not in memory borrows a dtype, so that `needs` or a number compiles nothing new.
  const Operand& output = job.operands[job.operands[kOutX].present() ? kOutX : kOutY];
  Module module{job.formula, job.pass, job.compute, {}};
  for (int slot = 0; slot < kSlotCount; ++slot) {
    module.dtypes[slot] = in_memory(job.operands[slot]) ? job.operands[slot].dtype : output.dtype;
  }
  return module;
}

int Module::full_width() const {
  int64_t widest = 0;
  for (const DType dtype : dtypes) widest = std::max(widest, size_of(dtype));
  return static_cast<int>(kPackBytes / widest);
}

const cuda::Program& Module::program() const {
  static auto& programs =
      *new std::map<std::tuple<int, Pass, DType, decltype(dtypes)>, cuda::Program>;
  const std::lock_guard lock(locks().shared_code);
  cuda::Program& known = programs[{formula->row, pass, compute, dtypes}];
  if (known.source.empty()) known.source = source_of(*this);
  return known;
}

void launch(const Job& job, cuda::Stream& stream) {
  const Module module = Module::of(job);
  std::vector<Launch> launches;
  if (!job.has_sums()) launches.push_back(map_launch(job, module));
  for (const int slot : {kOutX, kOutY}) {
    if (!job.is_summed(slot)) continue;
    // Two sums want different thread layouts, so each gets a launch of its own.
    Job own = job;
    const int other = slot == kOutX ? kOutY : kOutX;
    if (job.is_summed(other)) own.operands[other] = {};
    add_sum(own, module, slot, stream, launches);
  }
  for (const Launch& each : launches) {
    if (each.blocks > INT32_MAX) refuse(Fault::kUnsupported, "too many elements for one CUDA grid");
  }
  for (const Launch& each : launches) {
    stream.launch(module.program(), each.kernel, {each.blocks, each.parts, kBlockThreads},
                  {reinterpret_cast<const char*>(&each.arguments), sizeof each.arguments});
  }
}

int64_t checksum_parts(const Checksum& checksum) {
  constexpr int64_t kLeastPerBlock = 32 * kBlockThreads;
  return std::clamp<int64_t>(element_count(checksum.elements().shape) / kLeastPerBlock, 1,
                             kBlocksWanted);
}

void launch_checksum(const Checksum& checksum, char* parts, cuda::Stream& stream) {
  const View& elements = checksum.elements();
  const int64_t item = size_of(elements.dtype);
  const int64_t blocks = checksum_parts(checksum);
  if (elements.shape.size() > kMostAxes)
    refuse(Fault::kUnsupported, "too many axes for a CUDA kernel");
  Arguments args{};
  args.data[kInX] = elements.data;
  args.data[kOutX] = parts;
  args.random_key = checksum.arrangement();
  args.summed_count = element_count(elements.shape);
  args.part_length = round_up<int64_t>(divide_up(args.summed_count, blocks), kBlockThreads);
  auto address_bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(elements.data));
  for (int i = elements.shape.size() - 1; i >= 0 && args.summed_count > 0; --i) {
    if (elements.shape[i] == 1) continue;
    Axis axis{elements.shape[i], {}};
    address_bits |= axis.strides[kInX] = elements.strides[i];
    args.axes[args.summed_rank++] = device_axis(axis, 1);
  }
  if (args.summed_count > 0 && address_bits % item != 0)
    refuse(Fault::kUnsupported, "a CUDA array must be aligned to its element size");
  stream.launch(checksum_program(), "sum_bits_" + std::to_string(item), {blocks, 1, kBlockThreads},
                {reinterpret_cast<const char*>(&args), sizeof args});
}

const cuda::Program& checksum_program() {
  static const auto& program = *new cuda::Program{
      "#include \"ops/elementwise/cuda/checksum.cuh\"\n"
      "using namespace dnnact::elementwise::gpu;\n"
      "DNNACT_KERNEL(sum_bits_2, sum_bits<unsigned short>)\n"
      "DNNACT_KERNEL(sum_bits_4, sum_bits<unsigned>)\n"
      "DNNACT_KERNEL(sum_bits_8, sum_bits<unsigned long long>)\n"};
  return program;
}

}  // namespace dnnact::elementwise::gpu
