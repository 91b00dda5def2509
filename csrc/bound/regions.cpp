#include "bound/regions.h"

#include <cmath>
#include <numeric>

#include "network/planner/planner.h"

namespace tropical::bound {
namespace {

constexpr int kRoot = -1;
constexpr double kWorkPerLookup = 5e-8;
constexpr double kWorkPerVariable = 3e-7;
// A strip's largest table may be so many times its average.
constexpr double kSlackInStrips = 16;

// Where mini-buckets branch, a pass takes steps in proportion to a region's length for each shift.
int length_for(double budget) { return static_cast<int>(64 * std::pow(budget, 0.25)); }

Vector<int> positions_in(const Labels& order) {
  Vector<int> positions(order.size());
  for (int position = 0; position < std::ssize(order); ++position) {
    positions[order[position]] = position;
  }
  return positions;
}

// Each variable's parent in the elimination tree, by Liu's method.
Vector<int> elimination_tree(const Graph& graph, const Labels& elimination) {
  const Vector<int> positions = positions_in(elimination);
  Vector<int> parents(graph.size(), kRoot);
  Vector<int> ancestors = parents;
  for (const int variable : elimination) {
    for (int below : graph[variable]) {
      if (positions[below] > positions[variable]) continue;
      while (below != variable && below != kRoot) {
        if (ancestors[below] == kRoot) parents[below] = variable;
        below = std::exchange(ancestors[below], variable);
      }
    }
  }
  return parents;
}

// Whether the tables have that many entries on average, if these variables are eliminated alone.
// They are given by their positions in the order, the last first.
bool is_within(const Model& model, const Graph& graph, const Labels& order,
               const Vector<int>& positions, const Labels& members, double mean_entries,
               Watch& watch) {
  const auto place_of = [&](int position) {
    return std::ranges::lower_bound(members, position, std::greater()) - members.begin();
  };
  double room = mean_entries * real(std::ssize(members));
  Vector<Labels> scopes(members.size());
  for (size_t at = 0; at < members.size() && room >= 0; ++at) {
    Labels scope = std::move(scopes[at]);
    for (const int neighbour : graph[order[members[at]]]) {
      const int position = positions[neighbour];
      if (position < members[at] && std::ranges::binary_search(members, position, std::greater())) {
        scope.push_back(position);
      }
    }
    scope = ascending_set(std::move(scope));
    double entries = model.sizes[order[members[at]]];
    for (const int position : scope) entries *= model.sizes[order[position]];
    room -= entries;
    watch.spend(kWorkPerVariable);
    if (scope.empty()) continue;
    Labels& next = scopes[place_of(scope.back())];
    next.insert(next.end(), scope.begin(), scope.end() - 1);
  }
  return room >= 0;
}

// The planner's containers are not counted, so their memory is reserved.
Labels min_fill_order(const Model& model, const Graph& graph, planner::Random& random,
                      Watch& watch) {
  constexpr double kBytesPerList = 64;
  const size_t lists = model.tables.size() + graph.size();
  const Reservation of_inputs(kBytesPerList * static_cast<double>(lists));
  std::vector<tropical::Labels> scopes;
  scopes.reserve(lists);
  for (const Table& table : model.tables) {
    scopes.emplace_back(table.scope.begin(), table.scope.end());
    watch.tick();
  }
  for (int variable = 0; variable < model.variable_count(); ++variable) {
    if (graph[variable].empty()) scopes.push_back({variable});
  }
  const planner::Hypergraph sizes(Network{{model.sizes.begin(), model.sizes.end()}, {}, {}});
  Reservation of_planner;
  const auto order =
      planner::min_fill_order(sizes, scopes, random, [&](int64_t lookups, size_t bytes) {
        of_planner.grow_to(static_cast<double>(bytes));
        watch.spend(kWorkPerLookup * real(lookups));
        watch.tick(16);
      });
  watch.spend(kWorkPerVariable * model.variable_count());
  return {order.begin(), order.end()};
}

}  // namespace

bool is_within(const Model& model, const Graph& graph, const Labels& order, double mean_entries,
               Watch& watch) {
  Labels members(order.size());
  std::iota(members.rbegin(), members.rend(), 0);
  return is_within(model, graph, order, positions_in(order), members, mean_entries, watch);
}

Labels min_fill_descent(const Model& model, const Graph& graph, planner::Random& random,
                        Watch& watch) {
  const Labels elimination = min_fill_order(model, graph, random, watch);
  const Vector<int> parents = elimination_tree(graph, elimination);

  // The largest branch comes last, since the frontier holds a variable until its last branch.
  Vector<int> weights(graph.size(), 1);
  Vector<Labels> children(graph.size());
  Labels stack;
  for (const int variable : elimination) {
    const int parent = parents[variable];
    (parent == kRoot ? stack : children[parent]).push_back(variable);
    if (parent != kRoot) weights[parent] += weights[variable];
  }
  Labels order;
  while (!stack.empty()) {
    Labels& below = children[order.emplace_back(stack.back())];
    std::ranges::sort(below, {}, [&](int child) { return std::pair(-weights[child], child); });
    stack.pop_back();
    stack.insert(stack.end(), below.begin(), below.end());
  }
  return order;
}

Regions mini_buckets(Labels order, double budget) {
  const size_t variables = order.size();
  return {std::move(order), Vector<Span>(variables), budget, length_for(budget)};
}

std::optional<Regions> strips(const Model& model, const Graph& graph,
                              const Coordinates& coordinates, double budget, Watch& watch) {
  const Vector<int>& columns = coordinates.columns;
  Regions regions{coordinates.order, Vector<Span>(graph.size()), kSlackInStrips * budget};
  const Vector<int> positions = positions_in(regions.order);
  Vector<Labels> by_column(std::ranges::max(columns) + 1);
  for (const int variable : regions.order)
    by_column[columns[variable]].push_back(positions[variable]);

  const auto fits = [&](int first, int last, double entries) {
    Labels members;
    for (int column = first; column <= last; ++column) {
      members.insert(members.end(), by_column[column].begin(), by_column[column].end());
    }
    std::ranges::sort(members, std::greater());
    return is_within(model, graph, regions.order, positions, members, entries, watch);
  };
  const int end = static_cast<int>(by_column.size());
  for (int region = 0, first = 0, last = -1; last + 1 < end; ++region) {
    const int fresh = last + 1;
    for (last = fresh; last + 1 < end && (last == 0 || fits(first, last + 1, budget));) ++last;
    if (!fits(first, last, kSlackInStrips / 4 * budget)) return std::nullopt;
    for (int column = first; column <= last; ++column) {
      for (const int position : by_column[column]) {
        const int variable = regions.order[position];
        if (column >= fresh) regions.spans[variable].first = region;
        regions.spans[variable].last = region;
      }
    }
    const int shared = max(1, (2 * (last + 1 - first) + 1) / 5);
    first = max(fresh, last + 1 - shared);
  }
  return regions;
}

}  // namespace tropical::bound
