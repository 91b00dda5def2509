#include "bound/search.h"

#include "bound/reductions.h"

namespace tropical::bound {
namespace {

// None if it is more than that.
std::optional<Size> up_to(Size most, const Count& count) {
  if (count.size() > 2) return std::nullopt;
  const uint64_t number = count.front() + (count.size() == 2 ? uint64_t{count.back()} << 32 : 0);
  return std::cmp_less_equal(number, most) ? std::optional<Size>(number) : std::nullopt;
}

class Search {
 public:
  Search(GivenModel whole, const Goal& goal, const Options& options, Watch& watch)
      : goal_(goal), domains_(all_states(whole)) {
    const Preserve preserve = goal.count > 1   ? Preserve::kAllFeasible
                              : goal.of_levels ? Preserve::kAllOptima
                                               : Preserve::kOneOptimum;
    Model model = restricted(std::move(whole), domains_, watch);
    domains_ = reduced_domains(model, preserve, watch);
    if (std::ranges::any_of(domains_, &Vector<int>::empty)) {
      constant_ = kForbidden;
      return;
    }
    if (!std::ranges::equal(domains_, model.sizes, {}, std::ranges::ssize)) {
      model = restricted(std::move(model), domains_, watch);
    }
    for (const Table& table : model.tables) constant_ += table.scope.empty() ? table.entries[0] : 0;
    Vector<Part> parts = parts_of(std::move(model), watch);
    parts_.reserve(parts.size());
    for (Part& part : parts) {
      watch.spend(kWorkPerTable * real(std::ssize(part.model.tables)));
      variables_.push_back(std::move(part.variables));
      parts_.emplace_back(std::move(part.model), goal, options, watch);
    }
  }

  Score best() const { return total(&PartSearch::best); }
  Score bound() const { return total(&PartSearch::bound); }

  // The parts take turns, so that all have good assignments when time runs out.
  Outcome close_gaps(const Machine& machine, Watch& watch, const Report& report) {
    double next_report = 0;
    const std::function<void()> report_at_times = [&] {
      if (watch.work() < next_report) return;
      next_report = watch.work() + kWorkPerTable * real(std::ssize(parts_));
      report(best(), bound());
    };
    Outcome outcome = Outcome::kProved;
    bool is_open = bound() != kForbidden;
    while (is_open) {
      is_open = false;
      for (PartSearch& part : parts_) {
        if (part.is_proved() || part.is_out_of_memory()) continue;
        part.advance(machine, watch, report_at_times);
        if (part.bound() == kForbidden) return Outcome::kProved;
        if (part.is_out_of_memory() && !part.is_proved()) outcome = Outcome::kOutOfMemory;
        is_open = true;
      }
    }
    return outcome;
  }

  Assignment best_assignment() const {
    Assignment states(domains_.size());
    for (size_t part = 0; part < parts_.size(); ++part) {
      for (size_t at = 0; at < variables_[part].size(); ++at) {
        states[variables_[part][at]] = parts_[part].assignment()[at];
      }
    }
    return unreduced(std::move(states));
  }

  // Once all parts are proved.
  void gather(Findings& findings, Size most_listed, Watch& watch) const {
    Trellis trellis;
    for (size_t part = 0; part < parts_.size(); ++part) {
      trellis.append(parts_[part].trellis(), variables_[part]);
    }
    Vector<Level> levels;
    Size listed = goal_.count;
    if (goal_.of_levels) {
      levels = trellis.levels(goal_.count, watch);
      listed = up_to(most_listed, levels.front().count).value_or(1);
    }
    // The caller copies them to matrices of int64.
    double numbers = real(listed) * real(std::ssize(domains_));
    size_t digits = 0;
    for (const Level& level : levels) digits = max(digits, level.count.size());
    numbers += static_cast<double>(digits * levels.size());
    const Reservation of_copies(numbers * sizeof(Size));
    Vector<Assignment> assignments;
    for (const Route& route : trellis.routes(listed, watch)) {
      Assignment states(domains_.size());
      for (size_t at = 0; at < route.states.size(); ++at) {
        states[trellis.variables()[at]] = route.states[at];
      }
      assignments.push_back(unreduced(std::move(states)));
    }
    findings.levels = std::move(levels);
    findings.assignments = std::move(assignments);
  }

 private:
  Score total(Score (PartSearch::*figure)() const) const {
    Score sum = constant_;
    for (const PartSearch& part : parts_) sum += (part.*figure)();
    return sum;
  }

  Assignment unreduced(Assignment states) const {
    for (size_t at = 0; at < states.size(); ++at) states[at] = domains_[at][states[at]];
    return states;
  }

  Goal goal_;
  Domains domains_;
  Score constant_ = 0;
  Vector<PartSearch> parts_;
  Vector<Labels> variables_;  // Of each part.
};

// For a search that ends before it has taken the model apart.
Findings at_a_glance(const GivenModel& model, Watch& watch) {
  Assignment assignment = greedy_assignment(model, watch);
  Findings findings{Outcome::kStopped, model.value_of(assignment), 0, {}, {}};
  for (const GivenTable& table : model.tables) findings.bound += table.entries.peak();
  if (findings.best != kForbidden) findings.assignments.push_back(std::move(assignment));
  return findings;
}

Outcome within_limits(Watch& watch, const std::function<Outcome()>& run) {
  const Watch::Enforcement enforcement(watch);
  try {
    watch.spend(0);
    return run();
  } catch (const Stopped&) {
    return Outcome::kStopped;
  } catch (const OutOfMemory&) {
    return Outcome::kOutOfMemory;
  } catch (const std::bad_alloc&) {
    return Outcome::kOutOfMemory;
  }
}

}  // namespace

Findings search(GivenModel model, const Goal& goal, Size most_listed, const Options& options,
                const Machine& machine, Watch& watch, const Report& report) {
  // It comes first, so that nothing long remains to be done when time is up.
  Findings glance = at_a_glance(model, watch);
  report(glance.best, glance.bound);
  Findings findings{};
  std::optional<Search> begun;
  findings.outcome = glance.outcome = within_limits(watch, [&] {
    Search& search = begun.emplace(std::move(model), goal, options, watch);
    report(search.best(), search.bound());
    const Outcome outcome = search.close_gaps(machine, watch, report);
    const bool has_more = !goal.is_one_optimum() && search.best() != kForbidden;
    if (outcome == Outcome::kProved && has_more) search.gather(findings, most_listed, watch);
    return outcome;
  });
  if (!begun) return glance;
  const Search& search = *begun;
  findings.best = search.best();
  findings.bound = search.bound();
  if (findings.assignments.empty() && findings.best != kForbidden) {
    findings.assignments.push_back(search.best_assignment());
  }
  return findings;
}

}  // namespace tropical::bound
