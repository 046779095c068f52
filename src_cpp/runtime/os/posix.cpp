#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "runtime/os/os.h"

namespace dnnact::os {

const char* name() { return "posix"; }

void sleep_while(Waitable& waitable, int value) {
  std::unique_lock lock(waitable.lock);
  waitable.changed.wait(lock, [&] { return waitable.value != value; });
}

void wake(Waitable& waitable) {
  // Without the lock, it could fall between a sleeper's look at the value and its wait.
  const std::lock_guard lock(waitable.lock);
  waitable.changed.notify_all();
}

void set_name(pthread_t /*thread*/, const char* /*name*/) {}

std::optional<clockid_t> cpu_clock_of(pthread_t /*thread*/) { return std::nullopt; }

std::vector<int> own_cpus() {
  std::vector<int> cpus(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

void set_cpus(pthread_t /*thread*/, const std::vector<int>& /*cpus*/) {}

void move_off_this_cpu(pthread_t /*thread*/) {}

// Only what the compiler may assume of every processor that it builds for, as of Apple's.
bool has_arm_dot_products() {
#ifdef __ARM_FEATURE_DOTPROD
  return true;
#else
  return false;
#endif
}

size_t memory_bytes() {
  const long pages = sysconf(_SC_PHYS_PAGES);
  return pages > 0 ? static_cast<size_t>(pages) * sysconf(_SC_PAGESIZE) : SIZE_MAX;
}

size_t swap_bytes() { return 0; }

void advise_huge_pages(void* /*start*/, size_t /*bytes*/) {}

void trim_heap() {}

void copy_access_list(const std::string& /*path*/, int /*descriptor*/) {}

}  // namespace dnnact::os
