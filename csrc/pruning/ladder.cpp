#include <cmath>

#include "probe.h"

namespace tropical::pruning {

Ladder make_ladder(Size k, double most, bool forced) {
  constexpr double kHighest = 4;  // Times the root of K. Uniform data needs about half of that.
  const double groups = real(lesser<Size>(k, kGroups));
  Ladder ladder{.forced = forced};
  for (int level = 0; level < kLevels; ++level) {
    const double share = std::exp2(real(level + 1 - kLevels) / kLevelsToDouble);
    const double candidates = lesser(kHighest * std::sqrt(real(k)) * share, lesser(most, real(k)));
    const double occupied = groups * (1 - std::pow(1 - candidates / real(k), real(k) / groups));
    ladder.ranks[level] = static_cast<short>(lesser(std::round(occupied), kGroups - 1.0));
    ladder.capacity = static_cast<int>(candidates * 1.25) + 8;
  }
  return ladder;
}

}  // namespace tropical::pruning
