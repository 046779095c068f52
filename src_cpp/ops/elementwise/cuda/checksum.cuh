// ops/checksum.h on a GPU, with a term for each element. Each block writes the sum of its own.
#pragma once

#include "ops/elementwise/cuda/kernels.cuh"

namespace dnnact::elementwise::gpu {

// `Bits` is the unsigned type of an element's size.
template <class Bits>
DNNACT_DEVICE void sum_bits(const Arguments& args) {
  __shared__ unsigned long long sums[kBlockThreads];
  // The key is the term for the array's arrangement.
  unsigned long long sum = blockIdx.x == 0 && threadIdx.x == 0 ? args.random_key : 0;
  const long long start = blockIdx.x * args.part_length;
  const long long stop = start + args.part_length;
  const long long end = stop < args.summed_count ? stop : args.summed_count;
#pragma unroll 1
  for (long long i = start + threadIdx.x; i < end; i += kBlockThreads) {
    const char* at = args.data[1] + locate(args, 0, args.summed_rank, i, {}).of[1];
    sum += formulas::random_key(formulas::random_key(i) ^ *reinterpret_cast<const Bits*>(at));
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
#pragma unroll 8
  for (int i = 1; i < kBlockThreads; ++i) sum += sums[i];
  reinterpret_cast<unsigned long long*>(args.data[3])[blockIdx.x] = sum;
}

}  // namespace dnnact::elementwise::gpu
