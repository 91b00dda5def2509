// The sizes of a model's entries, and the units in which the heuristics take them as doubles.
#pragma once

#include <cmath>

#include "bound/model.h"

namespace tropical::bound {

// Of a model in which each table has the maximum 0.
class Losses {
 public:
  // An entry that loses more than `most` is as good as forbidden.
  Losses(const Model& model, Score most, Watch& watch) {
    Vector<Score> ranges;
    for (const Table& table : model.tables) {
      Score range = 0;
      for (const Score entry : table.entries) {
        if (entry != kForbidden && -entry <= most) range = max(range, -entry);
      }
      watch.tick(std::ssize(table.entries));
      if (range > 0) ranges.push_back(range);
    }
    if (ranges.empty()) ranges.push_back(most > 0 && !std::isinf(most) ? 2 * most : 1);
    const auto median = ranges.begin() + std::ssize(ranges) / 2;
    std::ranges::nth_element(ranges, median);
    Score total = 0;
    Score trimmed = 0;  // A few large weights must not set the temperatures.
    for (const Score range : ranges) {
      total += range;
      trimmed += min(range, 8 * *median);
    }
    const Score typical = trimmed / std::ssize(ranges);
    const Score largest = std::ranges::max(ranges);
    const Score enough = 2 * (std::isinf(most) ? total : most) + largest;
    per_score_ = std::ldexp(Score{1}, -std::ilogb(typical));
    typical_ = of(typical);
    cap_ = of(std::min({enough, 1024 * largest, 0x1p40 * typical}));
  }

  // The units are a power of two near the typical loss, so doubles neither overflow nor lose
  // digits.
  double of(Score score) const { return static_cast<double>(max(score * per_score_, kLeast)); }
  Score as_score(Score units) const { return units / per_score_; }

  double typical() const { return typical_; }
  // Raises a very low or forbidden entry. That keeps all numbers finite, and a bound a bound.
  double capped(Score entry) const { return max(of(entry), -cap_); }
  bool is_capped(Score entry) const { return of(entry) <= -cap_; }

 private:
  static constexpr Score kLeast = -1e200;

  Score per_score_;
  double typical_;
  double cap_;
};

}  // namespace tropical::bound
