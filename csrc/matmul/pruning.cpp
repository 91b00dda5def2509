// Decides from a product's sizes alone how far pruning may go.
#include <cmath>

#include "matmul/pruning.h"

namespace tropical::pruning {

bool can_prune(const Product& product) {
  if (product.user.semiring != nullptr) return false;  // Its terms need not grow with its entries.
  bool can = false;
  dispatch(product, [&]<class Scoring>(Scoring) { can = kCanPrune<Scoring>; });
  return can;
}

bool is_worth_a_look(Size k, double affordable) { return affordable >= std::sqrt(real(k)) / 2; }

Ladder make_ladder(Size k, double affordable, bool forced) {
  constexpr double kForcedShareOfK = 0.125;
  constexpr double kHighest = 4;  // Times the root of K. Uniform data needs about half of that.
  const double most = max(affordable, forced ? kForcedShareOfK * real(k) : 0);
  const double groups = real(min<Size>(k, kGroups));
  Ladder ladder{.forced = forced};
  for (int level = 0; level < kLevels; ++level) {
    const double share = std::exp2(real(level + 1 - kLevels) / kLevelsToDouble);
    const double candidates = min(kHighest * std::sqrt(real(k)) * share, min(most, real(k)));
    const double occupied = groups * (1 - std::pow(1 - candidates / real(k), real(k) / groups));
    ladder.candidates[level] = static_cast<int>(candidates);
    ladder.ranks[level] = static_cast<short>(min(std::round(occupied), kGroups - 1.0));
    ladder.capacity = static_cast<int>(candidates * 1.25) + 8;
  }
  return ladder;
}

}  // namespace tropical::pruning
