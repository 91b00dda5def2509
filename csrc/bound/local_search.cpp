#include "bound/local_search.h"

#include <cmath>

namespace tropical::bound {
namespace {

constexpr double kWorkPerMove = 2e-8;  // For each state.
constexpr double kWorkPerRead = 3e-9;

struct Use {
  int table;
  int stride;
};

}  // namespace

template <class AnyTable>
Assignment greedy_assignment(const SumOf<AnyTable>& model, Watch& watch) {
  constexpr int kEnd = -1;
  // For each variable, a linked list of the tables that it completes.
  Vector<int> firsts(model.sizes.size(), kEnd);
  Vector<int> nexts(model.tables.size());
  for (int at = static_cast<int>(nexts.size()); at-- > 0;) {
    const Scope scope = model.tables[at].scope;
    if (!scope.empty()) nexts[at] = std::exchange(firsts[std::ranges::max(scope)], at);
  }
  Assignment assignment(model.sizes.size());
  Vector<Score> gains;
  for (int variable = 0; variable < model.variable_count(); ++variable) {
    gains.assign(model.sizes[variable], 0);
    for (int at = firsts[variable]; at != kEnd; at = nexts[at]) {
      const AnyTable& table = model.tables[at];
      const int place = model.place_in(table.scope, assignment);
      const int stride = model.stride_of(variable, table.scope);
      for (int state = 0; state < std::ssize(gains); ++state) {
        gains[state] += table.entries[place + state * stride];
      }
      watch.tick(std::ssize(gains));
    }
    assignment[variable] = static_cast<int>(std::ranges::max_element(gains) - gains.begin());
  }
  return assignment;
}

template Assignment greedy_assignment(const SumOf<Table>&, Watch&);
template Assignment greedy_assignment(const SumOf<GivenTable>&, Watch&);

Assignment annealed_assignment(const Model& model, Assignment start, const Losses& losses,
                               double work, planner::Random& random, Watch& watch) {
  constexpr double kCooling = 1.0 / 16;
  constexpr int kGreedySweeps = 3;
  Assignment states = std::move(start);
  Vector<double> entries;
  Vector<Size> places;  // Of each table's present entry.
  Vector<Vector<Use>> uses(states.size());
  double work_of_sweep = 0;
  double weighted_uses = 0;
  size_t all_entries = 0;
  for (const Table& table : model.tables) all_entries += table.entries.size();
  entries.reserve(all_entries);
  places.reserve(model.tables.size());
  for (const Table& table : model.tables) {
    const auto is_loss = [&](Score entry) { return entry < 0 && !losses.is_capped(entry); };
    if (std::ranges::any_of(table.entries, is_loss)) weighted_uses += real(std::ssize(table.scope));
    for (const int variable : table.scope) {
      uses[variable].push_back(
          {static_cast<int>(places.size()), model.stride_of(variable, table.scope)});
      work_of_sweep += kWorkPerRead * model.sizes[variable];
    }
    places.push_back(std::ssize(entries) + model.place_in(table.scope, states));
    for (const Score entry : table.entries) {
      entries.push_back(losses.capped(entry));
      watch.tick();
    }
  }
  for (const int size : model.sizes) work_of_sweep += kWorkPerMove * size;

  // A spin glass freezes at about this temperature.
  const double hottest =
      losses.typical() / 2 * std::sqrt(max(1.0, weighted_uses / model.variable_count()));
  const auto sweeps = static_cast<Size>(work / work_of_sweep);
  Vector<double> gains;
  for (Size sweep = 0; sweep < sweeps + kGreedySweeps; ++sweep) {
    watch.spend(work_of_sweep);
    if (watch.is_late()) sweep = max(sweep, sweeps);  // Being stopped would lose all of it.
    const double temperature =
        sweep < sweeps ? hottest * std::pow(kCooling, real(sweep) / real(sweeps)) : 0;
    for (int variable = 0; variable < model.variable_count(); ++variable) {
      const int own = states[variable];
      gains.assign(model.sizes[variable], 0);
      watch.tick(std::ssize(gains) * std::ssize(uses[variable]));
      for (const auto& [table, stride] : uses[variable]) {
        const double* const first = &entries[places[table] - Size{own} * stride];
        for (Size state = 0; state < std::ssize(gains); ++state)
          gains[state] += first[state * stride];
      }
      auto chosen = std::ranges::max_element(gains);
      if (temperature > 0) {
        double total = 0;
        for (const double most = *chosen; double& gain : gains) {
          gain = total += gain == most ? 1 : std::exp(max((gain - most) / temperature, -50.0));
        }
        chosen = std::ranges::lower_bound(gains, total * random.uniform());
      }
      states[variable] = static_cast<int>(chosen - gains.begin());
      if (states[variable] == own) continue;
      for (const auto& [table, stride] : uses[variable])
        places[table] += Size{states[variable] - own} * stride;
    }
  }
  return states;
}

}  // namespace tropical::bound
