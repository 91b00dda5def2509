// Improves a path by simulated annealing, with rotations of its tree as the moves.
#include "network/planner/planner.h"
#include "network/planner/trees.h"

// Counting bits is half of the work, and x86-64's baseline has no instruction for it.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define TT_WITH_POPCOUNT [[gnu::target_clones("popcnt", "default")]]
#else
#define TT_WITH_POPCOUNT
#endif

namespace tropical::planner {
namespace {

constexpr int kStepsPerCentre = 512;
constexpr int kMostSweeps = 32;
// Opening and closing a window takes about as long as this many sweeps, and as many moves again.
constexpr int kSweepsToOpen = 6;
constexpr int kMovesToOpen = 256;
constexpr size_t kMostSteps = 1024;  // In a window.
constexpr double kNoiseBits = 16;    // On the priority with which a step joins a window.
constexpr int kQuantileCount = 256;

// Quantiles of the exponential distribution, in bits.
const std::array<double, kQuantileCount> kQuantiles = [] {
  std::array<double, kQuantileCount> quantiles{};
  for (int i = 0; i < kQuantileCount; ++i) quantiles[i] = -log_two((i + 0.5) / kQuantileCount);
  return quantiles;
}();

// What the annealing takes a step to cost.
struct Prices {
  static constexpr double kPenalty = 48;  // For each entry by which a result exceeds `roomy`.

  double of_result(double entries) const {
    return entry_price(entries) * entries + kPenalty * std::max(0.0, entries - roomy);
  }
  static double of_work(const Node& step, const Tree& tree) {
    const auto [a, b] = step.children;
    return a == kNone
               ? 0
               : work_price(step.terms, step.entries, tree.nodes[a].entries, tree.nodes[b].entries);
  }
  double of(const Node& step, const Tree& tree) const {
    return of_work(step, tree) + of_result(step.entries);
  }

  double roomy;
};

// A connected part of a tree, with few enough labels for a LabelSet. Annealing one window after
// another makes a move cost the same in any network, and spends the moves where the terms are.
class Window {
 public:
  Window(const Hypergraph& graph, Tree& tree, Prices prices)
      : tree_(tree),
        prices_(prices),
        index_(graph),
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

  // Grows from this step, through costly steps first. Returns how many steps can move.
  int open(int centre, Random& random) {
    std::vector<int> nodes = steps_around(centre, random);
    steps_ = static_cast<int>(nodes.size());
    if (steps_ == 0) return 0;
    index_.finalize();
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
      parts_.push_back({.labels = index_.set_of(node.labels),
                        .entries = node.entries,
                        .terms = node.terms,
                        .work = Prices::of_work(node, tree_),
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

  // Offers each step a rotation, `times` times over. A rotation turns (stays · leaves) · enters
  // into (stays · enters) · leaves. Only the inner result changes, and the terms of the two steps.
  TT_WITH_POPCOUNT void sweep(double temperature, int times, Random& random) {
    std::array<double, kQuantileCount> tolerance{};
    for (int i = 0; i < kQuantileCount; ++i) tolerance[i] = two_to(temperature * kQuantiles[i]);
    for (int time = 0; time < times; ++time) {
      for (int step = 1; step < steps_; ++step) {
        const uint64_t bits = random.bits();
        Part& inner = parts_[step];
        Part& outer = parts_[inner.parent];
        const size_t side = bits >> 63;
        int& leaves = inner.children[side];
        int& enters = outer.children[outer.children[0] == step ? 1 : 0];
        const Part& stays = parts_[inner.children[1 - side]];
        const LabelSet below = stays.labels | parts_[enters].labels;
        const LabelSet above = parts_[leaves].labels | outer.labels;
        const double inner_terms = index_.entries(below);
        const double outer_terms = index_.entries(above);
        const double before = inner.work + outer.work + prices_.of_result(inner.entries);
        const double allowed = before * tolerance[bits % kQuantileCount];
        if (inner_terms + outer_terms >= allowed) continue;
        const double entries = index_.entries(below & above);
        const double inner_work =
            work_price(inner_terms, entries, stays.entries, parts_[enters].entries);
        const double outer_work =
            work_price(outer_terms, outer.entries, entries, parts_[leaves].entries);
        if (inner_work + outer_work + prices_.of_result(entries) >= allowed) continue;
        inner.labels = below & above;
        inner.entries = entries;
        inner.terms = inner_terms;
        inner.work = inner_work;
        outer.terms = outer_terms;
        outer.work = outer_work;
        parts_[leaves].parent = inner.parent;
        parts_[enters].parent = step;
        std::swap(leaves, enters);
      }
    }
  }

  // Writes the steps back into the tree.
  void close() {
    for (int step = 0; step < steps_; ++step) {
      const Part& part = parts_[step];
      Node& node = tree_.nodes[part.node];
      index_.list_labels(part.labels, node.labels);
      node.entries = part.entries;
      node.terms = part.terms;
      for (const int side : {0, 1}) {
        node.children[side] = parts_[part.children[side]].node;
        tree_.nodes[node.children[side]].parent = part.node;
      }
    }
    for (const Part& part : parts_) places_[part.node] = kNone;
    parts_.clear();
    index_.clear();
  }

 private:
  struct Part {
    LabelSet labels;
    double entries, terms, work;
    int parent;
    std::array<int, 2> children;
    int node;
  };

  std::vector<int> steps_around(int centre, Random& random) {
    std::vector<int> steps;
    std::priority_queue<std::pair<double, int>> border;
    border.emplace(0, centre);
    while (!border.empty() && steps.size() < kMostSteps) {
      const int step = border.top().second;
      border.pop();
      const Node& node = tree_.nodes[step];
      const auto [a, b] = node.children;
      if (!index_.try_add(tree_.nodes[a].labels) || !index_.try_add(tree_.nodes[b].labels))
        continue;
      places_[step] = 0;
      steps.push_back(step);
      for (const int next : {node.parent, a, b}) {
        if (next == kNone || places_[next] != kNone || is_settled_[next]) continue;
        // Only a mild preference: the costly steps cannot change unless their cheap branches do.
        const double weight = std::ilogb(tree_.nodes[next].terms);
        border.emplace(weight + kNoiseBits * log_two(1 - random.uniform()), next);
      }
    }
    return steps;
  }

  Tree& tree_;
  Prices prices_;
  LabelIndex index_;
  std::vector<bool> is_settled_;
  std::vector<int> places_;  // Of the tree's nodes among the parts.
  std::vector<Part> parts_;  // The top step, the other steps, and then their other tensors.
  int steps_ = 0;
};

// Steps in random order, drawn in proportion to their cost.
std::vector<int> draw_centres(const Tree& tree, Prices prices, Random& random) {
  const auto steps = std::span(tree.nodes).subspan(tree.operands);
  double total = 0;
  for (const Node& step : steps) total += prices.of(step, tree);
  const int wanted = 1 + tree.operands / kStepsPerCentre;
  const double stride = total / wanted;
  std::vector<int> centres;
  double ahead = stride * random.uniform();
  for (int step = 0; step < std::ssize(steps); ++step) {
    ahead -= prices.of(steps[step], tree);
    while (ahead < 0 && std::ssize(centres) < wanted) {
      ahead += stride;
      centres.push_back(tree.operands + step);
      std::swap(centres.back(), centres[random.below(centres.size())]);
    }
  }
  return centres;
}

}  // namespace

Path anneal(const Hypergraph& graph, const Path& path, const Annealing& annealing, Random& random) {
  Tree tree(graph, path);
  const Prices prices{two_to(annealing.roomy_width)};
  Window window(graph, tree, prices);
  const double cooling = (annealing.last_temperature - annealing.first_temperature) /
                         static_cast<double>(annealing.moves);
  std::vector<int> centres;
  for (int64_t moves = 0; moves < annealing.moves; centres.pop_back()) {
    if (centres.empty()) centres = draw_centres(tree, prices, random);
    if (centres.empty()) break;
    const int64_t movable = window.open(centres.back(), random);
    const int64_t sweeps = std::clamp<int64_t>(annealing.moves / 8 / (movable + 1), 4, kMostSweeps);
    moves = std::min(annealing.moves, moves + movable * (sweeps + kSweepsToOpen) + kMovesToOpen);
    window.sweep(annealing.first_temperature + cooling * static_cast<double>(moves),
                 static_cast<int>(sweeps), random);
    window.close();
  }
  return tree.path();
}

}  // namespace tropical::planner
