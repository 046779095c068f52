"""The processor's peak: multiply-adds from registers, on all cores."""

import ctypes
import functools
import os
import subprocess
import tempfile

# Without VNNI, an exact int8 step takes three instructions.
_SOURCE = r"""
#ifdef __AVX512BW__
#define BYTES 64
#elif defined(__AVX2__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float Lanes __attribute__((vector_size(BYTES)));

#ifndef INT8
#define TERMS (BYTES / 4)
#define STEP(sum) sum = sum * half + half
#else
#define TERMS BYTES
#if defined(__AVX512VNNI__)
#define STEP(sum) __asm__("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(half))
#elif defined(__AVXVNNI__)
#define STEP(sum) __asm__("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(half))
#elif defined(__aarch64__)
#define STEP(sum) __asm__("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(half))
#else
#define STEP(sum) { Lanes pairs; __asm__("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1;" \
    "vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(half)); }
#endif
#endif

volatile float factor = 0.5f, sink;
void run(long count, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Lanes sums[12], half = factor - (Lanes){};
    for (int i = 0; i < 12; ++i) sums[i] = half + (float)i;
    for (long left = count / threads / (12 * TERMS); left > 0; --left) {
#pragma GCC unroll 12
      for (int i = 0; i < 12; ++i) STEP(sums[i]);
    }
    for (int i = 0; i < 12; ++i) sink = sums[i][0];
  }
}
"""


@functools.cache
def _compiled(kind: str):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
        command = ["cc", *flags, f"-D{kind.upper()}", "-x", "c", "-", "-o", f"{folder}/peak.so"]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        return ctypes.CDLL(f"{folder}/peak.so").run


def multiplying(count: int, kind: str):
    """A call that does so many multiply-adds in "float32" or "int8"."""
    return functools.partial(_compiled(kind), ctypes.c_long(count), len(os.sched_getaffinity(0)))
