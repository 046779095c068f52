// Where the time of a sampled call goes, as its own thread sees it.
#pragma once

#include <chrono>

namespace dnnact {

// In seconds. The others are parts of `running`.
struct Costs {
  double running = 0;
  double stalled = 0;     // waiting for a thread that had no core
  double reordering = 0;  // plain weights, into oneDNN's layout
  double refetching = 0;  // an estimate, for pages that the pool had no room to keep

  void add(const Costs& other, double weight) {
    running += weight * other.running;
    stalled += weight * other.stalled;
    reordering += weight * other.reordering;
    refetching += weight * other.refetching;
  }
};

namespace meter {

using Clock = std::chrono::steady_clock;

inline thread_local bool is_on = false;
inline thread_local Costs costs;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Turns the thread's meter on for its own lifetime.
class Sample {
 public:
  explicit Sample(bool wanted) : wanted_(wanted) {
    if (!wanted) return;
    is_on = true;
    costs = {};
  }
  ~Sample() {
    if (wanted_) is_on = false;
  }
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

 private:
  bool wanted_;
};

// Adds its lifetime to a cost. It reads no clock while the meter is off.
class Stopwatch {
 public:
  explicit Stopwatch(double Costs::* cost) : cost_(is_on ? cost : nullptr) {
    if (cost_ != nullptr) start_ = Clock::now();
  }
  ~Stopwatch() {
    if (cost_ != nullptr) costs.*cost_ += seconds_since(start_);
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  double Costs::* cost_;
  Clock::time_point start_;
};

}  // namespace meter
}  // namespace dnnact
