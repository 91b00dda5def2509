#include "window.h"

#include <queue>

namespace tropical::planner {
namespace {

constexpr size_t kMostSteps = 1024;
constexpr int kChances = 256;

// Quantiles of the exponential distribution, in bits.
const std::array<double, kChances> kSurprises = [] {
  std::array<double, kChances> surprises{};
  for (int i = 0; i < kChances; ++i) surprises[i] = -log_two((i + 0.5) / kChances);
  return surprises;
}();

}  // namespace

Window::Window(const Hypergraph& graph, Tree& tree, Prices prices)
    : tree_(tree),
      prices_(prices),
      alphabet_(graph),
      is_settled_(tree.nodes.size(), true),
      places_(tree.nodes.size(), kNone) {
  // Cheap steps that simplify the network stay as they are, and leave the moves to the others.
  double total = 0;
  for (const Node& node : tree.nodes) total += node.terms;
  for (size_t step = tree.operands; step < tree.nodes.size(); ++step) {
    const Node& node = tree.nodes[step];
    const auto [a, b] = node.children;
    is_settled_[step] = is_settled_[a] && is_settled_[b] &&
                        node.terms * 16 * tree.operands < total &&
                        node.entries <= std::max(tree.nodes[a].entries, tree.nodes[b].entries);
  }
}

std::vector<int> Window::steps_around(int centre, Random& random) {
  std::vector<int> steps;
  std::priority_queue<std::pair<double, int>> border;
  border.emplace(0, centre);
  while (!border.empty() && steps.size() < kMostSteps) {
    const int step = border.top().second;
    border.pop();
    const Node& node = tree_.nodes[step];
    const auto [a, b] = node.children;
    if (!alphabet_.admit(tree_.nodes[a].labels) || !alphabet_.admit(tree_.nodes[b].labels))
      continue;
    places_[step] = 0;
    steps.push_back(step);
    for (const int next : {node.parent, a, b}) {
      if (next == kNone || places_[next] != kNone || is_settled_[next]) continue;
      const double chance = random.uniform() + 0x1p-20;
      border.emplace(tree_.nodes[next].terms * chance * chance, next);
    }
  }
  return steps;
}

int Window::open(int centre, Random& random) {
  std::vector<int> nodes = steps_around(centre, random);
  steps_ = static_cast<int>(nodes.size());
  if (steps_ == 0) return 0;
  alphabet_.close();
  std::iter_swap(nodes.begin(), std::ranges::find_if(nodes, [&](int step) {
                   const int parent = tree_.nodes[step].parent;
                   return parent == kNone || places_[parent] == kNone;
                 }));
  for (int step = 0; step < steps_; ++step) {
    for (const int child : tree_.nodes[nodes[step]].children) {
      if (places_[child] == kNone) nodes.push_back(child);
    }
  }
  for (int place = 0; place < std::ssize(nodes); ++place) {
    const Node& node = tree_.nodes[nodes[place]];
    places_[nodes[place]] = place;
    parts_.push_back({.labels = alphabet_.set_of(node.labels),
                      .terms = node.terms,
                      .price = prices_.of_result(node.entries),
                      .node = nodes[place]});
  }
  for (int step = 0; step < steps_; ++step) {
    for (const int side : {0, 1}) {
      const int child = places_[tree_.nodes[nodes[step]].children[side]];
      parts_[step].children[side] = child;
      parts_[child].parent = step;
    }
  }
  return steps_ - 1;
}

// A rotation turns (stays · leaves) · enters into (stays · enters) · leaves. Only the inner result
// changes, and the terms of the two steps.
void Window::sweep(double temperature, double negligible, int times, Random& random) {
  std::array<double, kChances> tolerance{};
  for (int i = 0; i < kChances; ++i) tolerance[i] = two_to(temperature * kSurprises[i]);
  for (int time = 0; time < times; ++time) {
    for (int step = 1; step < steps_; ++step) {
      const uint64_t dice = random.bits();
      Part& inner = parts_[step];
      Part& outer = parts_[inner.parent];
      const size_t side = dice >> 63;
      int& leaves = inner.children[side];
      int& enters = outer.children[outer.children[0] == step ? 1 : 0];
      const LabelSet below = parts_[inner.children[1 - side]].labels | parts_[enters].labels;
      const LabelSet above = parts_[leaves].labels | outer.labels;
      const double inner_terms = alphabet_.entries(below);
      const double outer_terms = alphabet_.entries(above);
      const double price = prices_.of_result(alphabet_.entries(below & above));
      const double before = inner.terms + outer.terms + inner.price + negligible;
      const double after = inner_terms + outer_terms + price + negligible;
      if (after >= before * tolerance[dice % kChances]) continue;
      inner.labels = below & above;
      inner.terms = inner_terms;
      inner.price = price;
      outer.terms = outer_terms;
      parts_[leaves].parent = inner.parent;
      parts_[enters].parent = step;
      std::swap(leaves, enters);
    }
  }
}

void Window::close() {
  for (int step = 0; step < steps_; ++step) {
    const Part& part = parts_[step];
    Node& node = tree_.nodes[part.node];
    alphabet_.spell(part.labels, node.labels);
    node.entries = alphabet_.entries(part.labels);
    node.terms = part.terms;
    for (const int side : {0, 1}) {
      node.children[side] = parts_[part.children[side]].node;
      tree_.nodes[node.children[side]].parent = part.node;
    }
  }
  for (const Part& part : parts_) places_[part.node] = kNone;
  parts_.clear();
  alphabet_.clear();
}

}  // namespace tropical::planner
