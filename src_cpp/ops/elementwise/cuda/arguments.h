// The one argument of every kernel. Host and device both compile this, so they agree on its layout.
#pragma once

namespace dnnact::elementwise::gpu {

constexpr int kBlockThreads = 256;
constexpr int kWarpThreads = 32;
// Axes of length 1 are gone by now, so this allows 2^40 elements at the least.
constexpr int kMostAxes = 40;
// Slots, as in ../job.h.
constexpr int kInputs = 3;
constexpr int kSlots = 5;

struct DeviceAxis {
  unsigned long long size;
  // n / size is (umulhi(n, magic) + n) >> shift for n < 2^63.
  unsigned long long magic;
  unsigned long long shift;
  long long strides[kSlots];
};

// A thread takes a pack at a time: up to 16 bytes' worth of neighbours along the fastest axis.
struct Arguments {
  char* data[kSlots];       // null where the slot is unused or a Python number
  long long steps[kSlots];  // strides inside a pack
  double numbers[kInputs];
  double reals[2];
  unsigned long long random_key;
  long long kept_count;    // packs, or for `flat` elements
  long long summed_count;  // packs
  long long part_length;   // each blockIdx.y sums this many of them
  long long part_bytes;    // between partial sums; 0 where the sum goes straight to its output
  int kept_rank;
  int summed_rank;
  int summed_slot;
  int fast_lanes_log2;  // threads of a block that lie along the fastest axis
  int sums_rows;        // whether the fastest axis is summed
  int accumulate;
  DeviceAxis axes[kMostAxes];  // the kept ones, then the summed ones, each fastest first
};

// Of the widest operand.
constexpr int kPackBytes = 16;

}  // namespace dnnact::elementwise::gpu
