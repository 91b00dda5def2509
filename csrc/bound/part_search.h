// The search of one part: ever larger regions and wider beams, until the gap is closed.
#pragma once

#include "bound/local_search.h"
#include "bound/sweep.h"

namespace tropical::bound {

// So many of the best assignments, or of the best distinct values with all their assignments.
struct Goal {
  static constexpr Size kAll = highest<Size>();

  bool is_one_optimum() const { return !of_levels && count == 1; }

  bool of_levels;
  Size count;
};

struct Options {
  // Whether entries stand for real numbers. Values that float64 sums could not tell apart then tie.
  bool are_rounded;
  uint64_t seed;
  // For tests: regions never grow past so many entries, and beams start at 1.
  std::optional<double> most_entries;
};

class PartSearch {
 public:
  // It starts with a greedy assignment, and the sum of the tables' maxima as the bound.
  PartSearch(Model model, const Goal& goal, const Options& options, Watch& watch);

  // One more attempt, of about four times the work of the last. It calls `report` as it progresses.
  void advance(const Machine& machine, Watch& watch, const std::function<void()>& report);

  bool is_proved() const { return is_proved_; }
  bool is_out_of_memory() const { return is_out_of_memory_; }
  Score best() const { return offset_ + best_; }
  Score bound() const;
  const Assignment& assignment() const { return assignment_; }
  // Once it is proved, this holds the goal, unless that is one optimum.
  const Trellis& trellis() const { return trellis_; }

 private:
  struct Attempt {
    double work;  // Of the relaxation.
    Score bound;
  };

  // A way to choose regions, and how it has fared.
  struct Strategy {
    bool uses_strips;
    Vector<Attempt> attempts;
    int growths = 0;  // Of its budget.
    bool can_grow = true;
    double work = 0;
    double sweep_work = 0;  // What its last attempt could spend on sweeps.
  };

  void normalize(Watch& watch);
  void offer(Assignment assignment);
  void find_strategies(Watch& watch);
  Strategy& next_strategy(Watch& watch);
  double budget_of(const Strategy& strategy) const;
  Regions regions_for(const Strategy& strategy, Watch& watch);
  void attempt(Strategy& strategy, const Machine& machine, Watch& watch,
               const std::function<void()>& report);
  // Where that takes long, it lets `look` try some work on sweeps in between.
  void tighten(Relaxation& relaxation, bool leads, const std::function<void(double)>& look,
               const Watch& watch) const;
  void widen_beams(const Sweep& sweep, const Relaxation& relaxation, double work, Watch& watch,
                   const std::function<void()>& report);
  Score last_in(const Swept& swept, Watch& watch) const;
  void take_in(Swept swept, Watch& watch);
  Score resolution() const;
  Score floor() const;

  Model model_;  // The maximum of each table is 0.
  Goal goal_;
  Options options_;
  planner::Random random_;
  Score offset_ = 0;
  Score unit_ = 0;  // Every value is a multiple of it. 0 if there is none worth knowing.

  Graph graph_;
  Labels descent_;  // The order for mini-buckets, once it is needed.
  std::optional<Coordinates> coordinates_;
  Vector<Strategy> strategies_;

  Score best_ = kForbidden;
  Score last_wanted_ = kForbidden;  // The value of the goal's last item is at least this.
  Score bound_ = 0;
  Assignment assignment_;
  Trellis trellis_;
  bool is_proved_ = false;
  bool is_out_of_memory_ = false;
};

}  // namespace tropical::bound
