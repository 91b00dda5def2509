// The best of all paths for a small network, by dynamic programming over subsets of operands.
#include <limits>

#include "network/planner/planner.h"

namespace tropical::planner {
namespace {

constexpr int kMostOperands = 12;

// A subset of the operands, and the best way to contract it.
struct Group {
  LabelSet labels;
  double entries = 1;
  double cost = 0;
  unsigned half = 0;
};

Path path_of(const std::vector<Group>& groups, int operands) {
  std::vector<unsigned> top_down{static_cast<unsigned>(groups.size()) - 1};
  for (size_t next = 0; next < top_down.size(); ++next) {
    const unsigned group = top_down[next];
    if (std::has_single_bit(group)) continue;
    top_down.insert(top_down.end(), {groups[group].half, group ^ groups[group].half});
  }
  Path path;
  std::vector<int> numbers(groups.size());
  for (auto group = top_down.rbegin(); group != top_down.rend(); ++group) {
    if (std::has_single_bit(*group)) {
      numbers[*group] = std::countr_zero(*group);
    } else {
      numbers[*group] = operands + static_cast<int>(path.size());
      path.push_back({numbers[*group ^ groups[*group].half], numbers[groups[*group].half]});
    }
  }
  return path;
}

}  // namespace

std::optional<Path> optimal_path(const Hypergraph& graph) {
  if (graph.operand_count() > kMostOperands) return std::nullopt;
  LabelIndex index(graph);
  Labels open;
  for (const Labels& labels : graph.operands) {
    if (!index.try_add(labels)) return std::nullopt;
    for (const int label : labels) {
      if (graph.is_open[label]) open.push_back(label);
    }
  }
  index.finalize();
  const LabelSet output = index.set_of(open);

  const unsigned all = (1U << graph.operand_count()) - 1;
  std::vector<LabelSet> within(all + 1);
  for (unsigned group = 1; group <= all; ++group) {
    const Labels& first = graph.operands[std::countr_zero(group)];
    within[group] = within[group & (group - 1)] | index.set_of(first);
  }
  std::vector<Group> groups(all + 1);
  for (unsigned group = 1; group <= all; ++group) {
    Group& best = groups[group];
    best.labels = within[group] & (within[all ^ group] | output);
    const unsigned rest = group & (group - 1);
    const double entries = best.entries = index.entries(best.labels);
    if (rest == 0) continue;
    best.cost = std::numeric_limits<double>::infinity();
    best.half = rest;
    for (unsigned half = rest; half != 0; half = (half - 1) & rest) {
      const Group& a = groups[half];
      const Group& b = groups[group ^ half];
      if (a.cost + b.cost + entries >= best.cost) continue;
      const double cost =
          a.cost + b.cost +
          work_price(index.entries(a.labels | b.labels), entries, a.entries, b.entries);
      if (cost < best.cost) best = {best.labels, entries, cost, half};
    }
    best.cost += entry_price(entries) * entries;
  }
  return path_of(groups, graph.operand_count());
}

}  // namespace tropical::planner
