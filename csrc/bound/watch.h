// Ends a search at its limits of time, work and memory, or when its caller says so.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>

#include "core/scalar.h"
#include "platform/host.h"

namespace tropical::bound {

struct Stopped : std::exception {};

// Work is an estimate of one core's seconds. Unlike the clock it is the same in every run, so the
// search steers by it until time is nearly up. Memory is what the containers of memory.h hold.
class Watch {
 public:
  // The limits hold only while one of these lives, so that a search can always give a result.
  class Enforcement {
   public:
    explicit Enforcement(Watch& watch) : watch_(watch) { watch_.is_enforced_ = true; }
    Enforcement(const Enforcement&) = delete;
    ~Enforcement() { watch_.is_enforced_ = false; }

   private:
    Watch& watch_;
  };

  // Another thread may set `stop` to anything but 0.
  Watch(double seconds, double most_work, double most_bytes, double& stop);
  Watch(const Watch&) = delete;
  ~Watch();

  // A thread has one at a time, which must outlive the containers.
  static Watch& of_this_thread() { return *current_; }

  double work() const { return work_; }
  // Whether it is time to make use of what has been begun.
  bool is_late() const { return is_late_; }
  double spare_bytes() const { return most_bytes_ - slack_ - bytes_; }

  // Notes that much work. Throws Stopped if the search may not go on.
  void spend(double work) {
    constexpr double kWorkBetweenLooks = 1e-4;
    work_ += work;
    if (work_ < next_look_) return;
    next_look_ = work_ + kWorkBetweenLooks;
    look();
    if (is_enforced_ && work_ > most_work_) throw Stopped();
  }

  // Likewise for so many steps of a few nanoseconds, which do not count as work.
  void tick(Size steps = 1) {
    constexpr Size kStepsBetweenLooks = 1 << 15;
    steps_ += steps;
    if (steps_ < kStepsBetweenLooks) return;
    steps_ = 0;
    look();
  }

  // For a block of memory. Throws OutOfMemory if it does not fit. It also ticks, so a loop that
  // allocates as it goes can be stopped.
  void take(double bytes);
  // Just before it is freed. With its address, its pages may go back to the system at once.
  void give_back(double bytes, void* block = nullptr, size_t length = 0) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  void look();
  void release_idle_memory();

  static inline thread_local Watch* current_ = nullptr;

  Clock::time_point start_ = Clock::now();
  double seconds_;
  double most_work_;
  double most_bytes_;
  double slack_;  // The part of the limit that is left to idle memory.
  std::atomic_ref<double> stop_;
  bool is_enforced_ = false;
  bool is_late_ = false;
  double work_ = 0;
  double next_look_ = 0;
  Size steps_ = 0;
  Size blocks_ = 0;
  double bytes_ = 0;
  double idle_bytes_ = 0;  // Freed, but perhaps still resident.
};

}  // namespace tropical::bound
