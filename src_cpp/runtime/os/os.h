// All that differs between operating systems. A build takes linux.cpp or posix.cpp. The second uses
// only what macOS has too, and does nothing where a request is only advice.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <ctime>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace dnnact::os {

// "linux" or "posix".
const char* name();

// A value whose change a thread can wait for without using its core.
struct Waitable {
  std::atomic<int> value;
  // These two stand in for a futex.
  std::mutex lock{};
  std::condition_variable changed{};
};
void sleep_while(Waitable& waitable, int value);
// Call it after changing the value.
void wake(Waitable& waitable);

void set_name(pthread_t thread, const char* name);
// The clock of the CPU time that a thread has used, if other threads can read it.
std::optional<clockid_t> cpu_clock_of(pthread_t thread);

// The numbers of the CPUs that the calling thread may run on, in order.
std::vector<int> own_cpus();
void set_cpus(pthread_t thread, const std::vector<int>& cpus);
// Moves a thread off the caller's CPU, and leaves it free to come back.
void move_off_this_cpu(pthread_t thread);

// Arm's sdot. On x86 the processor itself says what it has.
bool has_arm_dot_products();

// Of the machine.
size_t memory_bytes();
size_t swap_bytes();
void advise_huge_pages(void* start, size_t bytes);
// Gives the heap's free pages back to the system.
void trim_heap();

// Gives an open file the access control list of another, if that has one.
void copy_access_list(const std::string& path, int descriptor);

}  // namespace dnnact::os
