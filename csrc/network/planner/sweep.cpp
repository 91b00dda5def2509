// Orders that sweep across the network.
#include <numeric>
#include <tuple>
#include <utility>

#include "network/planner/planner.h"
#include "network/planner/trees.h"

namespace tropical::planner {
namespace {

// Breadth-first search from label to label, through the tensors.
class Search {
 public:
  Search(const Hypergraph& graph, const std::vector<Labels>& tensors)
      : tensors_(tensors),
        tensors_of_(graph.label_count()),
        label_visit_(graph.label_count()),
        tensor_visit_(tensors.size()) {
    for (int tensor = 0; tensor < std::ssize(tensors); ++tensor) {
      for (const int label : tensors[tensor]) tensors_of_[label].push_back(tensor);
    }
    // A label that is nearly everywhere, as a batch is, would make everything near everything.
    const size_t most_tensors = 8 + tensors.size() / 8;
    for (int label = 0; label < graph.label_count(); ++label) {
      if (tensors_of_[label].size() > most_tensors || graph.is_open[label])
        tensors_of_[label].clear();
    }
  }

  bool is_unexplored(int label) const {
    return label_visit_[label] == 0 && !tensors_of_[label].empty();
  }

  // Returns the labels that can be reached, and writes how far they are.
  Labels from(int source, std::vector<int>& distances) {
    Labels reached{source};
    label_visit_[source] = ++visit_;
    distances[source] = 0;
    for (size_t next = 0; next < reached.size(); ++next) {
      for (const int tensor : tensors_of_[reached[next]]) {
        if (std::exchange(tensor_visit_[tensor], visit_) == visit_) continue;
        for (const int label : tensors_[tensor]) {
          if (tensors_of_[label].empty() || label_visit_[label] == visit_) continue;
          label_visit_[label] = visit_;
          distances[label] = distances[reached[next]] + 1;
          reached.push_back(label);
        }
      }
    }
    return reached;
  }

 private:
  const std::vector<Labels>& tensors_;
  std::vector<std::vector<int>> tensors_of_;
  std::vector<int> label_visit_, tensor_visit_;
  int visit_ = 0;
};

Path one_by_one(const std::vector<int>& operands) {
  Path path;
  for (int taken = operands[0]; path.size() + 1 < operands.size();) {
    path.push_back({taken, operands[path.size() + 1]});
    taken = static_cast<int>(operands.size() + path.size()) - 1;
  }
  return path;
}

}  // namespace

std::array<Path, 3> plain_sweeps(const Hypergraph& graph) {
  std::vector<int> as_listed(graph.operand_count());
  std::iota(as_listed.begin(), as_listed.end(), 0);
  std::vector<int> by_label = as_listed;
  std::ranges::sort(by_label, {}, [&](int operand) {
    const Labels& labels = graph.operands[operand];
    const auto summed =
        std::ranges::find_if(labels, [&](int label) { return !graph.is_open[label]; });
    return std::pair(summed == labels.end() ? graph.label_count() : *summed, operand);
  });
  Labels labels(graph.label_count());
  std::iota(labels.begin(), labels.end(), 0);
  std::erase_if(labels, [&](int label) { return graph.is_open[label]; });
  return {one_by_one(as_listed), one_by_one(by_label), Forest(graph).eliminate(labels)};
}

// The front moves away from one far label and towards another. In a lattice these are corners:
// opposite ones give diagonals, and adjacent ones give rows.
Labels sweep_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random) {
  Search search(graph, tensors);
  std::vector<int> from_start(graph.label_count()), from_end(from_start), from_side(from_start);
  const double pull = random.below(2) == 0 ? 1 : random.uniform();
  const bool opposite = random.below(2) == 0;
  Labels order;
  for (int first = 0; first < graph.label_count(); ++first) {
    if (!search.is_unexplored(first)) continue;
    Labels part = search.from(first, from_start);
    const auto far_label = [&] {
      return search.from(part[random.below(part.size())], from_side).back();
    };
    const int farthest = search.from(far_label(), from_start).back();
    search.from(opposite ? farthest : far_label(), from_end);
    search.from(far_label(), from_side);
    std::ranges::sort(part, {}, [&](int label) {
      return std::tuple(from_start[label] - pull * from_end[label], from_side[label], label);
    });
    order.insert(order.end(), part.begin(), part.end());
  }
  return order;
}

}  // namespace tropical::planner
