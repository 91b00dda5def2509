// The CPU's team, with a single member. See paths/team.h.
#pragma once

#include <atomic>
#include <utility>

#include "paths/team.h"

namespace tropical::cpu {

struct OneThread {
  static int rank() { return 0; }
  static int size() { return 1; }
  static void wait() {}
  static void fence() {}
  static bool any(bool mine) { return mine; }
  static unsigned long long least(unsigned long long mine) { return mine; }

  static void raise(unsigned long long& shared, unsigned long long mine) {
    const std::atomic_ref most(shared);
    for (auto seen = most.load(); seen < mine && !most.compare_exchange_weak(seen, mine);) {
    }
  }

  template <class T>
  static T lower(T& shared, T mine) {
    return std::exchange(shared, min(shared, mine));
  }

  template <class T>
  static T add(T& shared, T mine) {
    return std::exchange(shared, shared + mine);
  }

  template <class Wanted>
  static int collect(int count, int* list, const Wanted& wanted) {
    int length = 0;
    for (int i = 0; i < count; ++i) {
      if (wanted(i)) list[length++] = i;
    }
    return length;
  }
};

}  // namespace tropical::cpu
