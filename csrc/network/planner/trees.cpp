// Converts between paths and trees, and builds paths by elimination.
#include <limits>
#include <numeric>
#include <tuple>

#include "network/planner/trees.h"

namespace tropical::planner {
namespace {

// A tensor with more labels cannot be computed anyway, so its list is cut short to save time.
constexpr size_t kMostLabels = 128;
// Keeps the search linear where a label is in thousands of tensors.
constexpr size_t kMostPartners = 8;

// The steps in an order that has each after both of its branches, and the first branch first.
std::vector<int> bottom_up(const Path& children, int operands) {
  std::vector<int> order;
  for (std::vector<int> waiting{2 * operands - 2}; !waiting.empty();) {
    const int node = waiting.back();
    waiting.pop_back();
    if (node < operands) continue;
    order.push_back(node);
    waiting.insert(waiting.end(), children[node].begin(), children[node].end());
  }
  std::ranges::reverse(order);
  return order;
}

}  // namespace

Tree::Tree(const Hypergraph& graph, const Path& path) : operands(graph.operand_count()) {
  nodes.reserve(operands + path.size());
  for (const Labels& labels : graph.operands) {
    nodes.push_back({.labels = labels, .entries = graph.entries(labels)});
  }
  std::vector<int> uses = graph.uses;
  for (const auto [a, b] : path) {
    Node node{.labels = contracted(nodes[a].labels, nodes[b].labels, uses), .children = {a, b}};
    node.entries = graph.entries(node.labels);
    node.terms = 1;
    for_each_label(nodes[a].labels, nodes[b].labels,
                   [&](int label, bool /*shared*/) { node.terms *= graph.sizes[label]; });
    nodes[a].parent = nodes[b].parent = static_cast<int>(nodes.size());
    nodes.push_back(std::move(node));
  }
}

Path Tree::path() const {
  Path children;
  for (const Node& node : nodes) children.push_back(node.children);
  std::vector<double> peak(nodes.size());
  const auto held = [&](int node) { return node < operands ? 0 : nodes[node].entries; };
  for (const int node : bottom_up(children, operands)) {
    auto& [a, b] = children[node];
    if (peak[a] - held(a) < peak[b] - held(b)) std::swap(a, b);
    peak[node] = std::max({peak[a], held(a) + peak[b], held(a) + held(b) + held(node)});
  }

  Path path;
  std::vector<int> numbers(nodes.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  for (const int node : bottom_up(children, operands)) {
    numbers[node] = operands + static_cast<int>(path.size());
    path.push_back({numbers[children[node][0]], numbers[children[node][1]]});
  }
  return path;
}

Forest::Forest(const Hypergraph& graph)
    : graph_(graph),
      labels_(graph.operands),
      uses_(graph.uses),
      successor_(labels_.size()),
      holders_(uses_.size()),
      listed_(2 * labels_.size()) {
  std::iota(successor_.begin(), successor_.end(), 0);
  for (const int operand : successor_) {
    if (labels_[operand].size() > kMostLabels) labels_[operand].resize(kMostLabels);
    for (const int label : labels_[operand]) holders_[label].push_back(operand);
  }
}

int Forest::current(int tensor) {
  while (successor_[tensor] != tensor) tensor = successor_[tensor] = successor_[successor_[tensor]];
  return tensor;
}

std::vector<int> Forest::holders_of(int label, size_t most) {
  std::vector<int>& holders = holders_[label];
  std::vector<int> found;
  while (found.size() < std::min(most, holders.size())) {
    int& holder = holders[found.size()];
    holder = current(holder);
    if (listed_[holder]) {
      holder = holders.back();
      holders.pop_back();
    } else {
      listed_[holder] = true;
      found.push_back(holder);
    }
  }
  for (const int holder : found) listed_[holder] = false;
  return found;
}

std::vector<int> Forest::tensors_left() const {
  std::vector<int> tensors;
  for (int tensor = 0; tensor < std::ssize(successor_); ++tensor) {
    if (successor_[tensor] == tensor) tensors.push_back(tensor);
  }
  return tensors;
}

std::vector<Labels> Forest::remaining() const {
  std::vector<Labels> tensors;
  for (const int tensor : tensors_left()) tensors.push_back(labels_[tensor]);
  return tensors;
}

int Forest::join(int a, int b) {
  const int result = static_cast<int>(labels_.size());
  labels_.push_back(contracted(labels_[a], labels_[b], uses_));
  if (labels_.back().size() > kMostLabels) labels_.back().resize(kMostLabels);
  labels_[a] = Labels();
  labels_[b] = Labels();
  successor_[a] = successor_[b] = result;
  successor_.push_back(result);
  path_.push_back({a, b});
  return result;
}

void Forest::join_smallest_first(const std::vector<int>& tensors) {
  MinHeap queue;
  for (const int tensor : tensors) queue.emplace(graph_.entries(labels_[tensor]), tensor);
  while (queue.size() > 1) {
    const int smallest = queue.top().second;
    queue.pop();
    const int result = join(smallest, queue.top().second);
    queue.pop();
    queue.emplace(graph_.entries(labels_[result]), result);
  }
}

void Forest::join_equals() {
  std::vector<int> tensors = tensors_left();
  std::ranges::sort(tensors, {}, [&](const int& x) { return std::tie(labels_[x], x); });
  for (auto first = tensors.begin(); first != tensors.end();) {
    const auto last = std::find_if(first, tensors.end(),
                                   [&](int other) { return labels_[other] != labels_[*first]; });
    if (last - first > 1) join_smallest_first({first, last});
    first = last;
  }
}

// The neighbour that takes this tensor in with the fewest terms and without growing, or -1. It has
// either all of the tensor's labels, and so the rarest, or one that no third tensor has.
int Forest::partner_of(int tensor) {
  const Labels& own = labels_[tensor];
  if (own.empty()) return -1;
  const int rarest = *std::ranges::min_element(own, {}, [&](int label) { return uses_[label]; });
  Keyed best{std::numeric_limits<double>::infinity(), -1};
  for (const int through : own) {
    if (through != rarest && uses_[through] > 2) continue;
    for (const int other : holders_of(through, kMostPartners)) {
      if (other == tensor) continue;
      double terms = 1;
      double entries = 1;
      for_each_label(own, labels_[other], [&](int label, bool shared) {
        terms *= graph_.sizes[label];
        if (!shared || uses_[label] > 2) entries *= graph_.sizes[label];
      });
      if (entries <= std::max(graph_.entries(own), graph_.entries(labels_[other]))) {
        best = std::min(best, {terms, other});
      }
    }
  }
  return best.second;
}

void Forest::simplify() {
  join_equals();
  MinHeap queue;
  for (const int tensor : tensors_left()) queue.emplace(graph_.entries(labels_[tensor]), tensor);
  while (!queue.empty()) {
    const int tensor = queue.top().second;
    queue.pop();
    const int partner = successor_[tensor] == tensor ? partner_of(tensor) : -1;
    if (partner < 0) continue;
    const int result = join(tensor, partner);
    queue.emplace(graph_.entries(labels_[result]), result);
  }
}

Path Forest::eliminate(const Labels& order) && {
  for (const int label : order) join_smallest_first(holders_of(label, holders_[label].size()));
  join_equals();
  join_smallest_first(tensors_left());
  return std::move(path_);
}

}  // namespace tropical::planner
