// Counts the terms and entries of a path without listing the labels of its results.
#include "network/planner/planner.h"

namespace tropical::planner {
namespace {

// The operands from left to right in a drawing of the tree.
struct Row {
  std::vector<int> operands;
  std::vector<int> step_before;  // The step that joins each place to the one on its left.
};

Row row_of(const Path& path) {
  const int operands = static_cast<int>(path.size()) + 1;
  std::vector<int> span(operands, 1);
  for (const auto [a, b] : path) span.push_back(span[a] + span[b]);
  std::vector<int> start(span.size());
  Row row{std::vector<int>(operands), std::vector<int>(operands)};
  for (int step = operands - 2; step >= 0; --step) {
    const auto [a, b] = path[step];
    start[a] = start[operands + step];
    start[b] = start[a] + span[a];
    row.step_before[start[b]] = step;
  }
  for (int operand = 0; operand < operands; ++operand) row.operands[start[operand]] = operand;
  return row;
}

// Products of the sizes of the labels that both tensors of a step have, and of those that it sums.
struct Meeting {
  Magnitude shared, summed;
};

// The lowest common ancestor of two operands is the latest step between their places. A label is
// shared at that ancestor of each two of its operands that follow each other in the row, and summed
// at the last of those steps.
std::vector<Meeting> meetings_of(const Hypergraph& graph, const Path& path) {
  const Row row = row_of(path);
  std::vector<Meeting> meetings(path.size());
  std::vector<int> last_place(graph.label_count(), -1);
  std::vector<int> last_step(graph.label_count(), -1);
  std::vector<int> peaks;  // Places whose step is later than all to their right so far.
  for (int place = 0; place < graph.operand_count(); ++place) {
    while (!peaks.empty() && row.step_before[peaks.back()] <= row.step_before[place]) {
      peaks.pop_back();
    }
    peaks.push_back(place);
    for (const int label : graph.operands[row.operands[place]]) {
      if (last_place[label] >= 0) {
        const int step = row.step_before[*std::ranges::upper_bound(peaks, last_place[label])];
        meetings[step].shared = meetings[step].shared * Magnitude(graph.sizes[label]);
        last_step[label] = std::max(last_step[label], step);
      }
      last_place[label] = place;
    }
  }
  for (int label = 0; label < graph.label_count(); ++label) {
    if (last_step[label] < 0 || graph.is_open[label]) continue;
    Magnitude& summed = meetings[last_step[label]].summed;
    summed = summed * Magnitude(graph.sizes[label]);
  }
  return meetings;
}

}  // namespace

Cost cost_of(const Hypergraph& graph, const Path& path) {
  std::vector<Magnitude> entries;
  for (const Labels& labels : graph.operands) {
    Magnitude& product = entries.emplace_back();
    for (const int label : labels) product = product * Magnitude(graph.sizes[label]);
  }
  const std::vector<Meeting> meetings = meetings_of(graph, path);
  Cost cost;
  for (size_t step = 0; step < path.size(); ++step) {
    const auto [a, b] = path[step];
    const Magnitude terms = entries[a] / meetings[step].shared * entries[b];
    entries.push_back(terms / meetings[step].summed);
    cost.terms = cost.terms + terms;
    cost.traffic = cost.traffic + entries.back() * Magnitude(entry_price(entries.back().value()));
    const auto [smaller, larger] = std::minmax(entries[a], entries[b]);
    const Magnitude largest = std::max(larger, entries.back());
    const double price = unfused_price(meetings[step].summed.value(), (terms / larger).value(),
                                       smaller.value(), largest.value());
    if (price > 0) cost.traffic = cost.traffic + largest * Magnitude(price);
    cost.largest = std::max(cost.largest, entries.back());
  }
  cost.largest = std::max(cost.largest, entries.back());
  return cost;
}

}  // namespace tropical::planner
