// The search keeps its data in these, so that the watch counts all of its memory. Whatever
// allocates may therefore throw OutOfMemory or Stopped.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "bound/watch.h"

namespace tropical::bound {

template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) {}  // NOLINT(misc-explicit-constructor)
  bool operator==(const Allocator&) const = default;

  T* allocate(size_t count) {
    Watch::of_this_thread().take(bytes_of(count));
    return std::allocator<T>().allocate(count);
  }

  void deallocate(T* items, size_t count) noexcept {
    Watch::of_this_thread().give_back(bytes_of(count), static_cast<void*>(items), count * kSize);
    std::allocator<T>().deallocate(items, count);
  }

 private:
  static constexpr size_t kSize =
      sizeof(T);  // NOLINT(bugprone-sizeof-expression): of pointers too.

  // With malloc's header and padding, which outweigh a short list.
  static double bytes_of(size_t count) {
    return static_cast<double>(max<size_t>(32, (count * kSize + 23) / 16 * 16));
  }
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

template <class T>
using Deque = std::deque<T, Allocator<T>>;

struct Deallocate {
  void operator()(double* numbers) const { Allocator<double>().deallocate(numbers, count); }

  size_t count;
};

// Unlike a Vector's, its numbers are not written when it is made.
using Buffer = std::unique_ptr<double[], Deallocate>;

// Counts memory that is allocated in some other way.
class Reservation {
 public:
  Reservation() = default;
  explicit Reservation(double bytes) { grow_to(bytes); }
  Reservation(const Reservation&) = delete;
  ~Reservation() {
    if (bytes_ > 0) Watch::of_this_thread().give_back(bytes_);
  }

  void grow_to(double bytes) {
    if (bytes <= bytes_) return;
    Watch::of_this_thread().take(bytes - bytes_);
    if (bytes_ > 0) Watch::of_this_thread().give_back(0);  // It is still one block.
    bytes_ = bytes;
  }

 private:
  double bytes_ = 0;
};

}  // namespace tropical::bound
