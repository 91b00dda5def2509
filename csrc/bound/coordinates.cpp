#include "bound/coordinates.h"

#include <cmath>
#include <tuple>

namespace tropical::bound {
namespace {

constexpr int kLandmarks = 12;
constexpr int kEdges = 16;
constexpr int kLeastColumns = 5;
constexpr double kWorkPerLink = 3e-9;

using Levels = Vector<int>;
using Sides = Vector<bool>;

class Cuts {
 public:
  Cuts(const Graph& graph, Watch& watch) : graph_(graph), watch_(watch) {
    for (const Labels& neighbours : graph) links_ += real(std::ssize(neighbours) + 1);
  }

  Levels distances_from(Labels sources) const {
    watch_.spend(links_ * kWorkPerLink);
    Levels distances(graph_.size(), kUnreached);
    breadth_first(graph_, std::move(sources), distances);
    return distances;
  }

  // Parts the variables, as evenly as can be, by how much nearer they are to one of two others.
  void add_bisector(const Levels& from_one, const Levels& from_other) {
    Levels differences(graph_.size());
    std::ranges::transform(from_one, from_other, differences.begin(), std::minus());
    Levels sorted = differences;
    const auto middle = sorted.begin() + std::ssize(sorted) / 2;
    std::ranges::nth_element(sorted, middle);
    const auto below = std::ranges::count_if(sorted, [&](int x) { return x < *middle; });
    const auto above = std::ranges::count_if(sorted, [&](int x) { return x > *middle; });
    const int threshold = *middle + (below < above ? 1 : 0);
    Cut& cut = cuts_.emplace_back(Cut{Sides(graph_.size())});
    for (size_t at = 0; at < graph_.size(); ++at) cut.sides[at] = differences[at] < threshold;
    for (size_t at = 0; at < graph_.size(); ++at) {
      if (!cut.sides[at]) continue;
      for (const int neighbour : graph_[at]) cut.edges += cut.sides[neighbour] ? 0 : 1;
    }
    watch_.spend(links_ * kWorkPerLink);
  }

  // From the cut that parts the most pairs of variables within these levels, for each of its edges.
  Levels across(const Levels& levels) const {
    const auto merit = [&](const Cut& cut) {
      Vector<std::array<double, 2>> counts(std::ranges::max(levels) + 1);
      for (size_t at = 0; at < levels.size(); ++at) ++counts[levels[at]][cut.sides[at] ? 1 : 0];
      watch_.tick(std::ssize(levels));
      double pairs = 0;
      for (const auto& [one, other] : counts) pairs += one * other / max(one + other, 1.0);
      return pairs / max(cut.edges, 1.0);
    };
    Vector<double> merits(cuts_.size());
    std::ranges::transform(cuts_, merits.begin(), merit);
    return signed_distances(cuts_[std::ranges::max_element(merits) - merits.begin()].sides);
  }

 private:
  struct Cut {
    Sides sides;
    double edges = 0;
  };

  Levels signed_distances(const Sides& sides) const {
    Labels border;
    for (int at = 0; at < std::ssize(graph_); ++at) {
      const auto is_across = [&](int neighbour) { return sides[neighbour] != sides[at]; };
      if (std::ranges::any_of(graph_[at], is_across)) border.push_back(at);
    }
    Levels levels = distances_from(border);
    for (size_t at = 0; at < levels.size(); ++at) {
      if (sides[at]) levels[at] = -1 - levels[at];
    }
    const int lowest = std::ranges::min(levels);
    for (int& level : levels) level -= lowest;
    return levels;
  }

  const Graph& graph_;
  Watch& watch_;
  double links_ = 0;
  Vector<Cut> cuts_;
};

// Holds the lowest and highest levels, and moves each other variable to the mean of its neighbours.
// Distances have wakes behind holes, while these levels bend towards them, and so cut fewer edges.
// A regular lattice's stay as they are.
Vector<double> smoothed(const Graph& graph, const Levels& levels, Watch& watch) {
  constexpr int kRounds = 100;
  constexpr double kOverrelaxation = 1.85;
  const int highest = std::ranges::max(levels);
  const int held = highest / 16;
  Vector<double> heights(levels.begin(), levels.end());
  double moved = 1;
  for (int round = 0; round < kRounds && moved > 1e-3; ++round) {
    moved = 0;
    double links = 0;
    for (size_t at = 0; at < graph.size(); ++at) {
      if (levels[at] <= held || levels[at] >= highest - held) continue;
      double sum = 0;
      for (const int neighbour : graph[at]) sum += heights[neighbour] - heights[at];
      const double step = kOverrelaxation * sum / real(std::ssize(graph[at]));
      heights[at] += step;
      moved = max(moved, std::abs(step));
      links += real(std::ssize(graph[at]));
    }
    watch.spend(links * kWorkPerLink);
  }
  return heights;
}

// Sloan's ordering: a variable comes a little earlier for each one that it lets leave the frontier.
Labels sloan_order(const Graph& graph, const Vector<double>& rows, const Levels& columns,
                   Watch& watch) {
  constexpr double kRowsPerVariable = 0.9;
  using Key = std::tuple<double, int, int>;
  Vector<int> awaited(graph.size());  // Of its neighbours.
  Vector<int> freed(graph.size());
  Vector<bool> is_done(graph.size());
  const auto key_of = [&](int at) {
    return Key{rows[at] + kRowsPerVariable * (min(awaited[at], 1) - freed[at]), columns[at], at};
  };
  std::priority_queue<Key, Vector<Key>, std::greater<>> queue;
  for (int at = 0; at < std::ssize(graph); ++at) {
    awaited[at] = static_cast<int>(graph[at].size());
    queue.push(key_of(at));
  }
  const auto update = [&](int at) {
    if (!is_done[at] && awaited[at] == 0) queue.push(key_of(at));
    if (!is_done[at] || awaited[at] != 1) return;
    const int last = *std::ranges::find_if(graph[at], [&](int other) { return !is_done[other]; });
    ++freed[last];
    queue.push(key_of(last));
  };
  Labels order;
  while (!queue.empty()) {
    const int next = std::get<2>(queue.top());
    queue.pop();
    if (is_done[next]) continue;
    is_done[order.emplace_back(next)] = true;
    for (const int neighbour : graph[next]) --awaited[neighbour];
    update(next);
    std::ranges::for_each(graph[next], update);
    watch.spend(100 * kWorkPerLink);
  }
  return order;
}

}  // namespace

std::optional<Coordinates> coordinates_of(const Graph& graph, planner::Random& random,
                                          Watch& watch) {
  Cuts cuts(graph, watch);
  const Levels from_first = cuts.distances_from({0});
  const auto [least, most] = std::ranges::minmax(from_first);
  if (least == kUnreached || 2 * most < kLeastColumns) return std::nullopt;

  // Halfway between two corners lies a straight cut. So it does between the ends of an edge, where
  // there are no corners, as on a torus.
  Vector<Levels> from_landmarks;
  for (int count = 0; count < kEdges; ++count) {
    const int start = random.below(graph.size());
    const Levels distances = cuts.distances_from({start});
    const int neighbour = graph[start][random.below(graph[start].size())];
    cuts.add_bisector(distances, cuts.distances_from({neighbour}));
    const auto far = static_cast<int>(std::ranges::max_element(distances) - distances.begin());
    const auto is_known = [&](const Levels& known) { return known[far] == 0; };
    if (from_landmarks.size() == kLandmarks || std::ranges::any_of(from_landmarks, is_known)) {
      continue;
    }
    Levels from_far = cuts.distances_from({far});
    for (const Levels& known : from_landmarks) cuts.add_bisector(known, from_far);
    from_landmarks.push_back(std::move(from_far));
  }
  const Levels rows = cuts.across(Levels(graph.size()));
  const Levels columns = cuts.across(rows);
  if (std::ranges::max(columns) + 1 < kLeastColumns) return std::nullopt;
  return Coordinates{sloan_order(graph, smoothed(graph, rows, watch), columns, watch), columns};
}

}  // namespace tropical::bound
