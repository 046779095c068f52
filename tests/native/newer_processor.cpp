// Preloaded, it lets a process on an AVX2 or AVX-512 processor run VNNI and bfloat16 instructions.
// It traps CPUID to claim them, and computes each one in the handler of its SIGILL. So dnnact's and
// oneDNN's real kernels run, a thousand times slower.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace {

// The parts of the saved state, by their numbers in XSAVE.
enum Part : uint8_t { kXmm = 1, kYmm = 2, kMasks = 5, kZmm = 6, kHigh = 7 };
unsigned offsets[8] = {0, 160};
unsigned sizes[8] = {0, 256};

struct Register {
  uint32_t lanes[16];
};

class Machine {
 public:
  explicit Machine(void* context) : saved_(static_cast<ucontext_t*>(context)->uc_mcontext) {}

  greg_t& integer(int number) const {
    constexpr int kNames[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                              REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                              REG_R12, REG_R13, REG_R14, REG_R15};
    return saved_.gregs[kNames[number]];
  }
  const uint8_t*& next() const { return reinterpret_cast<const uint8_t*&>(saved_.gregs[REG_RIP]); }
  uint64_t mask(int number) const {
    return number == 0 ? ~uint64_t{0} : reinterpret_cast<uint64_t*>(part(kMasks))[number];
  }
  Register read(int number) const {
    Register value{};
    each_piece(number,
               [&](char* at, int lane, int bytes) { std::memcpy(value.lanes + lane, at, bytes); });
    return value;
  }
  void write(int number, const Register& value) const {
    each_piece(number,
               [&](char* at, int lane, int bytes) { std::memcpy(at, value.lanes + lane, bytes); });
  }

 private:
  // A part that is all zeros is not saved.
  char* part(Part number) const {
    char* state = reinterpret_cast<char*>(saved_.fpregs);
    if ((state[512] >> number & 1) == 0) std::memset(state + offsets[number], 0, sizes[number]);
    state[512] |= 1 << number;
    return state + offsets[number];
  }
  template <class Use>
  void each_piece(int number, const Use& use) const {
    if (number >= 16) return use(part(kHigh) + 64 * (number - 16), 0, 64);
    use(part(kXmm) + 16 * number, 0, 16);
    use(part(kYmm) + 16 * number, 4, 16);
    if (sizes[kZmm] > 0) use(part(kZmm) + 32 * number, 8, 32);
  }

  mcontext_t& saved_;
};

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

uint32_t to_bfloat16(uint32_t x) {
  if ((x & 0x7f800000) == 0) return x >> 16 & 0x8000;
  return std::isnan(bits_as<float>(x)) ? x >> 16 | 0x40 : (x + 0x7fff + (x >> 16 & 1)) >> 16;
}

uint32_t add_bytes(uint32_t sum, uint32_t a, uint32_t b) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

uint32_t add_words(uint32_t sum, uint32_t a, uint32_t b) {
  for (int shift = 0; shift < 32; shift += 16) sum += int16_t(a >> shift) * int16_t(b >> shift);
  return sum;
}

uint32_t add_halves(uint32_t sum, uint32_t a, uint32_t b) {
  const float upper =
      std::fma(bits_as<float>(a & 0xffff0000), bits_as<float>(b & 0xffff0000), bits_as<float>(sum));
  return bits_as<uint32_t>(std::fma(bits_as<float>(a << 16), bits_as<float>(b << 16), upper));
}

// Moves `at` from a ModRM byte to the next instruction. `x` and `b` extend the registers' numbers.
const char* address(const Machine& machine, const uint8_t*& at, int x, int b, int unit) {
  const int mode = *at >> 6;
  int base = *at++ & 7;
  const bool is_relative = mode == 0 && base == 5;
  int64_t sum = 0;
  if (base == 4) {
    const int index = (*at >> 3 & 7) | x << 3;
    if (index != 4) sum = machine.integer(index) << (*at >> 6);
    base = *at++ & 7;
  }
  const bool has_base = mode != 0 || base != 5;
  if (has_base) sum += machine.integer(base | b << 3);
  if (mode == 1) sum += int8_t(*at++) * unit;
  if (mode == 2 || !has_base) {
    int32_t displacement;
    std::memcpy(&displacement, at, 4);
    at += 4;
    sum += displacement;
  }
  return is_relative ? reinterpret_cast<const char*>(at) + sum : reinterpret_cast<const char*>(sum);
}

void on_illegal_instruction(int number, siginfo_t* /*info*/, void* context) {
  enum Code {
    kDotBytes = 0x150,
    kDotWords = 0x152,
    kDotHalves = 0x252,
    kConvert = 0x272,
    kConvertTwo = 0x372
  };
  const Machine machine(context);
  const uint8_t* p = machine.next();
  const bool is_evex = p[0] == 0x62;
  const uint8_t* at = p + (is_evex ? 5 : 4);
  const int code = (p[2] & 3) << 8 | at[-1];
  if ((!is_evex && p[0] != 0xc4) || (p[1] & 7) != 2 ||
      (code != kDotBytes && code != kDotWords && code != kDotHalves && code != kConvert &&
       code != kConvertTwo)) {
    signal(number, SIG_DFL);
    return;
  }
  const auto inverted = [p](int byte, int bit) { return ~p[byte] >> bit & 1; };
  const int target = (*at >> 3 & 7) | inverted(1, 7) << 3 | (is_evex ? inverted(1, 4) << 4 : 0);
  const Register first = machine.read((~p[2] >> 3 & 15) | (is_evex ? inverted(3, 3) << 4 : 0));
  const int lanes = 4 << (is_evex ? p[3] >> 5 & 3 : p[2] >> 2 & 1);
  const uint64_t mask = machine.mask(is_evex ? p[3] & 7 : 0);
  Register second{};
  if (*at >> 6 == 3) {
    second = machine.read((*at++ & 7) | inverted(1, 5) << 3 | (is_evex ? inverted(1, 6) << 4 : 0));
  } else {
    const bool repeats = is_evex && (p[3] & 0x10) != 0;
    const char* from = address(machine, at, inverted(1, 6), inverted(1, 5),
                               !is_evex  ? 1
                               : repeats ? 4
                                         : 4 * lanes);
    for (int i = 0; i < lanes; ++i) {
      if ((mask >> i & 1) != 0 || code == kConvertTwo)
        std::memcpy(second.lanes + i, from + (repeats ? 0 : 4 * i), 4);
    }
  }

  const Register old = machine.read(target);
  const bool zeroes = is_evex && (p[3] & 0x80) != 0;
  const auto add = code == kDotBytes ? add_bytes : code == kDotWords ? add_words : add_halves;
  Register result{};
  for (int i = 0; i < (code == kConvertTwo ? 2 * lanes : lanes); ++i) {
    const bool is_on = (mask >> i & 1) != 0;
    if (code == kConvert || code == kConvertTwo) {
      const uint32_t kept = zeroes ? 0 : old.lanes[i / 2] >> i % 2 * 16 & 0xffff;
      const uint32_t half = to_bfloat16(i < lanes ? second.lanes[i] : first.lanes[i - lanes]);
      result.lanes[i / 2] |= (is_on ? half : kept) << i % 2 * 16;
    } else if (is_on) {
      result.lanes[i] = add(old.lanes[i], first.lanes[i], second.lanes[i]);
    } else if (!zeroes) {
      result.lanes[i] = old.lanes[i];
    }
  }
  machine.write(target, result);
  machine.next() = at;
}

bool trap_cpuid(bool traps) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, traps ? 0 : 1) == 0; }

void on_fault(int number, siginfo_t* info, void* context) {
  const Machine machine(context);
  if (info->si_code != SI_KERNEL || std::memcmp(machine.next(), "\x0f\xa2", 2) != 0) {
    signal(number, SIG_DFL);
    return;
  }
  const auto leaf = static_cast<unsigned>(machine.integer(0));
  const auto subleaf = static_cast<unsigned>(machine.integer(1));
  unsigned a, b, c, d;
  trap_cpuid(false);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  trap_cpuid(true);
  const unsigned has_avx512 = sizes[kZmm] > 0 ? 1 : 0;
  if (leaf == 7 && subleaf == 0) a |= a == 0 ? 1 : 0, c |= has_avx512 << 11;
  if (leaf == 7 && subleaf == 1) a |= 1 << 4 | has_avx512 << 5;
  machine.integer(0) = a, machine.integer(3) = b, machine.integer(1) = c, machine.integer(2) = d;
  machine.next() += 2;
}

[[gnu::constructor]] void start() {
  __builtin_cpu_init();
  for (const Part part : {kYmm, kMasks, kZmm, kHigh}) {
    unsigned c, d;
    if (part == kYmm || __builtin_cpu_supports("avx512f"))
      __cpuid_count(13, part, sizes[part], offsets[part], c, d);
  }
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = on_illegal_instruction;
  sigaction(SIGILL, &action, nullptr);
  action.sa_sigaction = on_fault;
  sigaction(SIGSEGV, &action, nullptr);
  if (!trap_cpuid(true)) _exit(77);
}

}  // namespace
