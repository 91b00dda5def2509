// Whether two strided arrays have an element in common.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <vector>

namespace tropical::ops {

enum class Overlap : unsigned char { kNo, kYes, kUndecided };

// Not empty. Strides count elements, and none is negative.
struct Footprint {
  int64_t address;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;

  int64_t last_offset() const {
    int64_t offset = 0;
    for (size_t dim = 0; dim < sizes.size(); ++dim) offset += (sizes[dim] - 1) * strides[dim];
    return offset;
  }
};

// Looks for steps along the dimensions of two arrays that add up to a distance. That is a knapsack
// problem, so the search may give up; slices of one array settle in a few tries.
class StepSearch {
 public:
  StepSearch(const Footprint& x, const Footprint& y) {
    std::map<int64_t, int64_t> steps_by_stride;
    for (const Footprint& array : {x, y}) {
      for (size_t dim = 0; dim < array.sizes.size(); ++dim) {
        steps_by_stride[array.strides[dim]] += array.sizes[dim] - 1;
      }
    }
    int64_t reach = 0;
    int64_t divisor = 0;
    for (const auto& [stride, steps] : steps_by_stride) {
      if (stride == 0 || steps == 0) continue;
      divisor = std::gcd(divisor, stride);
      levels_.push_back({stride, steps, reach, divisor});
      reach += stride * steps;
    }
  }

  Overlap find(int64_t distance) { return find(distance, levels_.size()); }

 private:
  struct Level {
    int64_t stride;
    int64_t steps;
    int64_t reach_below;  // Of all smaller strides together.
    int64_t divisor;      // Of this stride and all smaller ones.
  };

  Overlap find(int64_t distance, size_t levels) {  // NOLINT(misc-no-recursion)
    if (levels == 0) return distance == 0 ? Overlap::kYes : Overlap::kNo;
    const Level& level = levels_[levels - 1];
    if (distance % level.divisor != 0) return Overlap::kNo;
    for (int64_t steps = std::min(level.steps, distance / level.stride);
         steps >= 0 && distance - steps * level.stride <= level.reach_below; --steps) {
      if (--tries_left_ < 0) return Overlap::kUndecided;
      const Overlap found = find(distance - steps * level.stride, levels - 1);
      if (found != Overlap::kNo) return found;
    }
    return Overlap::kNo;
  }

  std::vector<Level> levels_;
  int tries_left_ = 1 << 14;
};

inline Overlap overlap(const Footprint& x, const Footprint& y, int64_t element_bytes) {
  // From the first element of x to the last of y: forwards through x, then backwards through y.
  const int64_t bytes = y.address + y.last_offset() * element_bytes - x.address;
  const int64_t reach = (x.last_offset() + y.last_offset()) * element_bytes;
  if (bytes <= -element_bytes || bytes >= reach + element_bytes) return Overlap::kNo;
  if (bytes % element_bytes != 0) return Overlap::kUndecided;
  return StepSearch(x, y).find(bytes / element_bytes);
}

}  // namespace tropical::ops
