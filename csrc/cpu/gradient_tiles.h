// How the backward pass cuts up a gradient. The cuts depend on shapes alone, so the order of every
// sum is the same on any number of threads.
#pragma once

#include "plan.h"

namespace tropical::cpu {

struct GradientTile {
  Range matrices;
  Range lines;
  Range k;
  Size part;
  Range senders;

  Size entries() const { return matrices.count * lines.count * k.count; }
};

class GradientTiles {
 public:
  // The most entries of a tile, whose sums should stay in L2.
  static constexpr Size kMaxEntries = Size{1} << 17;

  explicit GradientTiles(const Scatter& scatter)
      : lines_(cut_lines(scatter)),
        k_(scatter.k, 1, kMaxEntries / lines_.longest()),
        matrices_(
            scatter.batches.distinct.count(), 1,
            greater<Size>(1, kWork / scatter.gradient.lines / (scatter.k + scatter.senders()))),
        senders_(scatter.senders(), 1, senders_per_part(scatter)) {}

  Size count() const { return per_part() * parts(); }
  // With several parts of the senders, each has sums of its own, which are added up in pairs.
  Size parts() const { return senders_.parts(); }
  Size most_entries() const { return matrices_.longest() * lines_.longest() * k_.longest(); }
  Size per_part() const { return matrices_.parts() * k_.parts() * lines_.parts(); }

  // Whether each tile is one stretch of the gradient's memory.
  bool are_contiguous(const Scatter& scatter) const {
    return scatter.own_is_left || lines_.parts() == 1;
  }

  // The parts of one tile have consecutive numbers.
  GradientTile tile(Size number) const {
    const Size part = number % parts();
    const Size own = number / parts();
    const Size rest = own / lines_.parts();
    return {matrices_.part(rest / k_.parts()), lines_.part(own % lines_.parts()),
            k_.part(rest % k_.parts()), part, senders_.part(part)};
  }

 private:
  static constexpr Size kWork =
      1 << 14;  // Entries and outputs that make a tile worth its overhead.
  static constexpr Size kEnoughTiles = 64;

  static Cut cut_lines(const Scatter& scatter) {
    const Size lines = scatter.gradient.lines;
    const Size for_work = greater<Size>(1, kWork / (scatter.k + scatter.senders()));
    if (scatter.own_is_left) return {lines, 1, for_work};
    // Columns lie side by side, so a tile takes many. If that leaves it only some k, it has to look
    // at the senders of the others too, so it takes more only where those are few.
    constexpr Size kUnit = 16;
    const Size least_depth = 32 * scatter.senders();
    const Size columns = scatter.k > least_depth ? kMaxEntries / least_depth
                                                 : lesser(kMaxEntries / scatter.k, 16 * kUnit);
    return {lines, kUnit, greater(greater(for_work, columns) / kUnit * kUnit, kUnit)};
  }

  Size senders_per_part(const Scatter& scatter) const {
    const Size for_threads =
        lesser(kEnoughTiles / per_part(),
               scatter.senders() / greater<Size>(4 * kWork / lines_.longest(), 1));
    const Size for_accuracy = scatter.senders() / kLongestRunningSum;
    // The partial sums then cost little time, and less memory than the outputs.
    const Size most = scatter.senders() / greater<Size>(8 * scatter.k, 1);
    const Size parts = lesser(greater(for_threads, for_accuracy), most);
    return ceil_div(scatter.senders(), greater<Size>(parts, 1));
  }

  Cut lines_;
  Cut k_;
  Cut matrices_;
  Cut senders_;
};

}  // namespace tropical::cpu
