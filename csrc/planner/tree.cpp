#include "tree.h"

namespace tropical::planner {
namespace {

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
  const auto number_of = [&](int node) { return node < operands ? node : numbers[node]; };
  for (const int node : bottom_up(children, operands)) {
    numbers[node] = operands + static_cast<int>(path.size());
    path.push_back({number_of(children[node][0]), number_of(children[node][1])});
  }
  return path;
}

}  // namespace tropical::planner
