#include <linux/futex.h>
#include <linux/limits.h>
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdint>

#include "runtime/os/os.h"

namespace dnnact::os {
namespace {

// The kernel refuses a mask with fewer bits than it has CPUs, and can be built for this many.
constexpr int kMostCpus = 8192;

struct CpuMask {
  cpu_set_t sets[kMostCpus / CPU_SETSIZE] = {};

  bool read(pthread_t thread) { return pthread_getaffinity_np(thread, sizeof sets, sets) == 0; }
  bool apply(pthread_t thread) const {
    return pthread_setaffinity_np(thread, sizeof sets, sets) == 0;
  }
};

void futex(Waitable& waitable, int operation, int value) {
  syscall(SYS_futex, &waitable.value, operation, value, nullptr);
}

}  // namespace

const char* name() { return "linux"; }

void sleep_while(Waitable& waitable, int value) {
  while (waitable.value == value) futex(waitable, FUTEX_WAIT_PRIVATE, value);
}

void wake(Waitable& waitable) { futex(waitable, FUTEX_WAKE_PRIVATE, 1); }

void set_name(pthread_t thread, const char* name) { pthread_setname_np(thread, name); }

std::optional<clockid_t> cpu_clock_of(pthread_t thread) {
  clockid_t clock{};
  if (pthread_getcpuclockid(thread, &clock) != 0) return std::nullopt;
  return clock;
}

std::vector<int> own_cpus() {
  CpuMask mask;
  if (!mask.read(pthread_self())) return {sched_getcpu()};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask.sets, mask.sets)) cpus.push_back(cpu);
  }
  return cpus;
}

void set_cpus(pthread_t thread, const std::vector<int>& cpus) {
  CpuMask mask;
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask.sets, mask.sets);
  mask.apply(thread);
}

void move_off_this_cpu(pthread_t thread) {
  CpuMask allowed;
  if (!allowed.read(thread)) return;
  CpuMask others = allowed;
  CPU_CLR_S(sched_getcpu(), sizeof others.sets, others.sets);
  if (others.apply(thread)) allowed.apply(thread);
}

bool has_arm_dot_products() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

size_t memory_bytes() {
  struct sysinfo info{};
  return sysinfo(&info) == 0 ? size_t{info.totalram} * info.mem_unit : SIZE_MAX;
}

size_t swap_bytes() {
  struct sysinfo info{};
  return sysinfo(&info) == 0 ? size_t{info.totalswap} * info.mem_unit : 0;
}

void advise_huge_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void copy_access_list(const std::string& path, int descriptor) {
  constexpr const char* kAttribute = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t bytes = getxattr(path.c_str(), kAttribute, list.data(), list.size());
  if (bytes > 0) fsetxattr(descriptor, kAttribute, list.data(), bytes, 0);
}

}  // namespace dnnact::os
