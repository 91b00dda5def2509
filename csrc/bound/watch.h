// Ends a search at its limits of time and work, or when its caller says so.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>

namespace tropical::bound {

struct Stopped : std::exception {};

// Work is an estimate of one core's seconds. Unlike the clock it is the same in every run, so the
// search steers by it until time is nearly up.
class Watch {
 public:
  // Another thread may set `stop` to anything but 0.
  Watch(double seconds, double most_work, double& stop)
      : seconds_(seconds), most_work_(most_work), stop_(stop) {}

  double work() const { return work_; }
  // Whether it is time to make use of what has been begun.
  bool is_late() const { return is_late_; }

  // Notes that much work. Throws Stopped if the search may not go on.
  void spend(double work) {
    constexpr double kWorkBetweenLooks = 1e-4;
    work_ += work;
    if (work_ < next_look_) return;
    next_look_ = work_ + kWorkBetweenLooks;
    const std::chrono::duration<double> passed = Clock::now() - start_;
    is_late_ = passed.count() > 0.8 * seconds_;
    if (passed.count() > seconds_ || work_ > most_work_ || stop_.load() != 0) throw Stopped();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  double seconds_;
  double most_work_;
  std::atomic_ref<double> stop_;
  double work_ = 0;
  double next_look_ = 0;
  bool is_late_ = false;
};

}  // namespace tropical::bound
