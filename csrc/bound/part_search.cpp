#include "bound/part_search.h"

#include <cmath>

namespace tropical::bound {
namespace {

constexpr double kFirstBudget = 64;
constexpr double kGrowth = 4;  // Of the budget, and so about of the work, from attempt to attempt.
// Exact elimination takes one pass where tightening takes dozens, so it can afford larger tables.
constexpr double kExactGain = 16;
constexpr Size kFirstBeam = 16;
constexpr Size kMostBeam = Size{1} << 28;
// The work of an attempt's sweeps beside that of its relaxation, and of annealing beside both.
constexpr double kShareOfSweeps = 0.7;
constexpr double kShareOfAnnealing = 0.2;
constexpr double kFirstAnnealingPerTable = 2e-6;
// The strategy that trails waits until the other has had so many times its work.
constexpr double kLead = 12;
// For guessing the work of a strategy's first attempt.
constexpr double kFirstWorkPerTable = 6e-5;
constexpr double kFirstWorkPerEntry = 5e-8;

Score greatest_common_divisor(Score x, Score y) {
  while (y != 0) x = std::exchange(y, std::fmod(x, y));
  return x;
}

}  // namespace

PartSearch::PartSearch(Model model, const Goal& goal, const Options& options, Watch& watch)
    : model_(std::move(model)), goal_(goal), options_(options), random_(options.seed) {
  normalize(watch);
  offer(greedy_assignment(model_, watch));
  is_proved_ = offset_ == kForbidden || (goal.is_one_optimum() && best_ == 0);
}

void PartSearch::normalize(Watch& watch) {
  bool has_unit = true;
  for (Table& table : model_.tables) {
    const Score peak = std::ranges::max(table.entries);
    offset_ += peak;
    if (peak == kForbidden) return;
    for (Score& entry : table.entries) {
      entry -= peak;
      watch.tick();
      if (!has_unit || entry == kForbidden || entry == -unit_ || entry == 0) continue;
      unit_ = greatest_common_divisor(-entry, unit_);
      has_unit = !options_.are_rounded || unit_ > -entry * 0x1p-40;
    }
  }
  if (!has_unit) unit_ = 0;
}

void PartSearch::offer(Assignment assignment) {
  const Score value = model_.value_of(assignment);
  if (value <= best_ && !assignment_.empty()) return;
  best_ = value;
  assignment_ = std::move(assignment);
  if (goal_.count == 1) last_wanted_ = max(last_wanted_, best_);
}

// How much better than another a value must be, to count as better.
Score PartSearch::resolution() const {
  if (!options_.are_rounded || last_wanted_ == kForbidden) return unit_;
  return max(unit_, -last_wanted_ * 0x1p-52 * real(std::ssize(model_.tables)));
}

Score PartSearch::floor() const {
  return last_wanted_ + (goal_.is_one_optimum() ? resolution() : 0);
}

Score PartSearch::bound() const {
  if (is_proved_ && resolution() == unit_) return best();
  const Score most = min(bound_, is_proved_ ? best_ + resolution() : 0);
  if (unit_ == 0) return offset_ + max(most, best_);
  // The quotient is exact for integers, and must not be rounded down for others.
  const Score units = most / unit_ * (1 - std::numeric_limits<Score>::epsilon());
  return offset_ + max(std::floor(units) * unit_, best_);
}

void PartSearch::advance(const Machine& machine, Watch& watch,
                         const std::function<void()>& report) {
  Strategy* strategy = nullptr;
  try {
    strategy = &next_strategy(watch);
    attempt(*strategy, machine, watch, report);
  } catch (const OutOfMemory&) {
    if (strategy == nullptr) {
      is_out_of_memory_ = true;
      return;
    }
    // It goes back to the last budget that fitted, if there is one.
    strategy->can_grow = false;
    --strategy->growths;
    is_out_of_memory_ = strategy == strategies_.data() && strategy->growths < 0;
  }
}

void PartSearch::attempt(Strategy& strategy, const Machine& machine, Watch& watch,
                         const std::function<void()>& report) {
  const bool leads = &strategy == strategies_.data();
  const Losses losses(model_, -last_wanted_, watch);
  const double annealing = max(kShareOfAnnealing * strategy.sweep_work,
                               kFirstAnnealingPerTable * real(std::ssize(model_.tables)));
  offer(annealed_assignment(model_, assignment_, losses, annealing, random_, watch));
  report();

  const double start = watch.work();
  Buckets tree(model_, regions_for(strategy, watch), watch);
  Relaxation relaxation(model_, std::move(tree), losses, machine, watch);
  const Sweep sweep(model_, relaxation.tree(), watch);
  bool is_full = false;
  const std::function<void(double)> look = [&](double work) {
    relaxation.settle();
    if (!std::isfinite(relaxation.bound())) return;  // It would prove anything.
    bound_ = min(bound_, relaxation.bound());
    report();
    try {
      const bool is_promising = leads || relaxation.bound() <= bound_;
      widen_beams(sweep, relaxation, is_promising ? work : 0, watch, report);
    } catch (const OutOfMemory&) {
      is_full = true;
    }
  };
  if (!relaxation.tree().is_exact) tighten(relaxation, leads, look, watch);
  if (is_proved_) return;
  const double work = watch.work() - start;

  // Once its regions are as large as they get, only its sweeps grow.
  const double most_budget = options_.most_entries.value_or(Buckets::kMostEntries);
  if (relaxation.tree().is_exact || budget_of(strategy) >= most_budget) strategy.can_grow = false;
  strategy.sweep_work =
      strategy.can_grow ? kShareOfSweeps * work : kGrowth * max(work, strategy.sweep_work);
  look(strategy.sweep_work);
  strategy.attempts.push_back({work, relaxation.bound()});
  is_out_of_memory_ = is_full && leads && !strategy.can_grow;
  strategy.work += watch.work() - start;
  if (strategy.can_grow) ++strategy.growths;
}

void PartSearch::find_strategies(Watch& watch) {
  constexpr int kMostFirstGrowths = 8;
  graph_ = graph_of(model_);
  coordinates_ = coordinates_of(graph_, random_, watch);
  strategies_.push_back({.uses_strips = false});
  // Strips go first unless they must start out large, as the slabs of a cubic lattice do.
  for (Strategy own{.uses_strips = true}; coordinates_ && own.growths < kMostFirstGrowths;
       ++own.growths) {
    if (!strips(model_, graph_, *coordinates_, budget_of(own), watch)) continue;
    strategies_.insert(own.growths < 2 ? strategies_.begin() : strategies_.end(), own);
    return;
  }
}

// The first strategy is the one with the lower bound for equal work. The other gets a small share,
// since it may yet overtake.
PartSearch::Strategy& PartSearch::next_strategy(Watch& watch) {
  if (strategies_.empty()) find_strategies(watch);
  Strategy& leader = strategies_.front();
  Strategy& other = strategies_.back();
  if (&leader == &other || leader.attempts.empty()) return leader;
  if (!other.attempts.empty()) {
    const Attempt& latest = other.attempts.back();
    const Attempt* equal = leader.attempts.data();
    for (const Attempt& own : leader.attempts) equal = own.work <= 2 * latest.work ? &own : equal;
    if (latest.bound < equal->bound) std::swap(leader, other);
  }
  const double first_work = max(kFirstWorkPerTable * real(std::ssize(model_.tables)),
                                kFirstWorkPerEntry * budget_of(other) * model_.variable_count());
  const double after = other.attempts.empty() ? first_work : kLead * other.work;
  return other.can_grow && after < leader.work ? other : leader;
}

double PartSearch::budget_of(const Strategy& strategy) const {
  return min(kFirstBudget * std::pow(kGrowth, strategy.growths),
             options_.most_entries.value_or(Buckets::kMostEntries));
}

Regions PartSearch::regions_for(const Strategy& strategy, Watch& watch) {
  const double budget = budget_of(strategy);
  std::optional<Regions> regions;
  if (strategy.uses_strips && coordinates_)
    regions = strips(model_, graph_, *coordinates_, budget, watch);
  if (!regions) {
    if (descent_.empty()) descent_ = min_fill_descent(model_, graph_, random_, watch);
    // The budget is for the average, and most mini-buckets are far smaller than they may be.
    regions = mini_buckets(descent_, options_.most_entries.value_or(kGrowth * budget));
  }
  const double affordable = watch.spare_bytes() / (2 * sizeof(double)) / model_.variable_count();
  if (!options_.most_entries &&
      is_within(model_, graph_, regions->order, min(kExactGain * budget, affordable), watch)) {
    return {std::move(regions->order), Vector<Span>(graph_.size()), Buckets::kMostEntries};
  }
  return std::move(*regions);
}

// With true maxima the matching would soon stall, so they are soft, and cooled in steps.
void PartSearch::tighten(Relaxation& relaxation, bool leads,
                         const std::function<void(double)>& look, const Watch& watch) const {
  constexpr double kTemperatures[] = {0.045, 0.02, 0.01, 0.0045, 0.002};
  constexpr int kRoundsWorthALook = 8;
  const double typical_loss = relaxation.losses().typical();
  for (const double& temperature : kTemperatures) {
    const bool is_last = &temperature + 1 == std::end(kTemperatures);
    if (is_proved_ || (watch.is_late() && !is_last)) continue;
    // Sweeps close a gap of a few typical losses, so small gains count for less in a wider one.
    const double gap = best_ == kForbidden ? typical_loss : -relaxation.losses().of(best_ - bound_);
    const double least_gain = 0.005 * std::sqrt(max(gap, 0.0) * typical_loss);
    const double start = watch.work();
    const int rounds = relaxation.tighten(typical_loss * temperature, least_gain, leads ? 30 : 2);
    if (rounds >= kRoundsWorthALook && !is_last) look((watch.work() - start) / 4);
  }
}

void PartSearch::widen_beams(const Sweep& sweep, const Relaxation& relaxation, double work,
                             Watch& watch, const std::function<void()>& report) {
  const Ways ways = goal_.count > 1 ? Ways::kAll : goal_.of_levels ? Ways::kTied : Ways::kBest;
  const double end = watch.work() + work;
  for (Size beam = options_.most_entries ? 1 : kFirstBeam;; beam *= 4) {
    if (beam > kMostBeam) throw OutOfMemory("the beam is too wide");
    const double before = watch.work();
    take_in(sweep.run(relaxation, floor(), beam, ways, watch), watch);
    report();
    if (is_proved_ || watch.work() + 2 * (watch.work() - before) > end) return;
  }
}

// The value of the goal's last item in a sweep's trellis, or kForbidden if that has too few.
Score PartSearch::last_in(const Swept& swept, Watch& watch) const {
  if (goal_.count == Goal::kAll) return kForbidden;
  if (goal_.count == 1 || swept.best == kForbidden) return swept.best;
  const auto last_of = [&](const auto& items) {
    return std::ssize(items) == goal_.count ? swept.best - items.back().loss : kForbidden;
  };
  return goal_.of_levels ? last_of(swept.trellis.levels(goal_.count, watch))
                         : last_of(swept.trellis.routes(goal_.count, watch));
}

// An assignment that a sweep lacks lies below its floor, or at most at its dropped hope. So the
// sweep is a proof if no such assignment could displace the goal's last item.
void PartSearch::take_in(Swept swept, Watch& watch) {
  const Score old_floor = floor();
  if (swept.best > best_) {
    const Route route = swept.trellis.routes(1, watch).front();
    for (size_t layer = 0; layer < route.states.size(); ++layer) {
      assignment_[swept.trellis.variables()[layer]] = route.states[layer];
    }
    best_ = swept.best;
  }
  bound_ = min(bound_, std::max({best_, swept.dropped, old_floor - unit_}));

  // One optimum is kept from sweep to sweep. Any other goal must lie wholly in this trellis.
  const Score last = goal_.is_one_optimum() ? best_ : last_in(swept, watch);
  last_wanted_ = max(last_wanted_, last);
  // What ties with the last assignment may be missing. What ties with the last level may not.
  const Score needed = goal_.of_levels ? last : last + resolution();
  is_proved_ = swept.dropped == kForbidden || (last == last_wanted_ && swept.dropped < needed);
  if (is_proved_) trellis_ = std::move(swept.trellis);
}

}  // namespace tropical::bound
