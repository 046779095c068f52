// dnnact's own threads. A caller invites them to its work, and never waits for one that has not
// accepted, so a helper that finds no free core costs nothing. One caller at a time uses them.
#pragma once

#include <pthread.h>

#include <chrono>
#include <ctime>
#include <functional>

namespace dnnact::helpers {

// Must not throw. The caller has index 0.
using Work = std::function<void(int index)>;

// Runs work(0), and work(i) for each i below `members` whose helper comes before that has ended.
void run(int members, const Work& work);

// What they have used so far.
std::chrono::nanoseconds cpu_time();

// Ends the helpers. The next run starts new ones.
void stop();
// In a forked child, where they do not exist.
void forget();

// False if the system refuses, or if the thread would leave too little memory to run.
bool start_thread(pthread_t& thread, void* (*body)(void*), void* argument);

// Zero for the CPU clock of a thread that has ended.
std::chrono::nanoseconds read_clock(clockid_t clock);

}  // namespace dnnact::helpers
