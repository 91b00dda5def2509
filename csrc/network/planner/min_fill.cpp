// The min-fill order of elimination.
#include <utility>

#include "network/planner/planner.h"

namespace tropical::planner {
namespace {

// A label weighs the logarithm of its size, in whole units so that running sums stay exact.
constexpr double kUnitsPerBit = 8;
// Past either limit the order is of no use, and is finished in the quickest way.
constexpr double kMostWeightedDegree = 80 * kUnitsPerBit;
constexpr int64_t kMostLookups = 15'000'000;

// A set of pairs of labels, with open addressing.
class EdgeSet {
 public:
  bool has(int a, int b) {
    ++lookups;
    return slot_of(key_of(a, b)) != 0;
  }

  void add(int a, int b) {
    if (4 * ++count_ > slots_.size()) {
      std::vector<uint64_t> old(2 * slots_.size());
      old.swap(slots_);
      for (const uint64_t key : old) {
        if (key != 0) slot_of(key) = key;
      }
    }
    slot_of(key_of(a, b)) = key_of(a, b);
  }

  // While it doubles, it holds both tables.
  size_t most_bytes() const { return 3 * slots_.size() * sizeof(uint64_t); }

  int64_t lookups = 0;

 private:
  static uint64_t key_of(uint64_t a, uint64_t b) { return std::min(a, b) << 32 | std::max(a, b); }

  uint64_t& slot_of(uint64_t key) {
    for (uint64_t place = (key ^ key >> 17) * 0x9e3779b97f4a7c15 >> 32;; ++place) {
      uint64_t& slot = slots_[place & (slots_.size() - 1)];
      if (slot == key || slot == 0) return slot;
    }
  }

  std::vector<uint64_t> slots_ = std::vector<uint64_t>(1024);
  size_t count_ = 0;
};

struct Vertex {
  Labels neighbours;  // Some may be eliminated.
  double weight = 0;
  double degree = 0;  // The sum of the neighbours' weights.
  double fill = 0;    // Over pairs of neighbours that are not linked, the product of their weights.
  bool eliminated = false;
  bool changed = false;
};

// Labels are linked if a tensor has both.
class LabelGraph {
 public:
  explicit LabelGraph(const Hypergraph& graph) : vertices(graph.label_count()) {
    for (int label = 0; label < graph.label_count(); ++label) {
      vertices[label].weight = std::floor(kUnitsPerBit * log_two(graph.sizes[label]) + 0.5);
    }
  }

  int64_t lookups() const { return links_.lookups; }
  // A vertex also has its list of neighbours, and its places in the order and the queue.
  size_t most_bytes() const { return links_.most_bytes() + vertices.size() * 3 * sizeof(Vertex); }
  bool exhausted() const { return links_.lookups > kMostLookups; }

  void link_all(const Labels& labels) {
    for (size_t i = 0; i < labels.size() && !exhausted(); ++i) {
      touch(labels[i]);
      for (size_t j = 0; j < i; ++j) {
        if (!links_.has(labels[i], labels[j])) link(labels[i], labels[j]);
      }
    }
  }

  void remove(int label) {
    Vertex& vertex = vertices[label];
    const Labels& neighbours = neighbours_of(label);
    if (vertex.fill > 0) link_all(neighbours);
    vertex.eliminated = true;
    for (const int other : neighbours) {
      Vertex& neighbour = touch(other);
      neighbour.degree -= vertex.weight;
      neighbour.fill -= vertex.weight * (neighbour.degree - (vertex.degree - neighbour.weight));
    }
  }

  std::vector<Vertex> vertices;
  Labels changed;

 private:
  Vertex& touch(int label) {
    if (!std::exchange(vertices[label].changed, true)) changed.push_back(label);
    return vertices[label];
  }

  const Labels& neighbours_of(int label) {
    std::erase_if(vertices[label].neighbours,
                  [&](int other) { return vertices[other].eliminated; });
    return vertices[label].neighbours;
  }

  void link(int a, int b) {
    if (vertices[a].neighbours.size() > vertices[b].neighbours.size()) std::swap(a, b);
    double common = 0;
    for (const int other : neighbours_of(a)) {
      if (!links_.has(other, b)) continue;
      touch(other).fill -= vertices[a].weight * vertices[b].weight;
      common += vertices[other].weight;
    }
    for (const auto& [from, to] : {std::pair{a, b}, std::pair{b, a}}) {
      Vertex& vertex = touch(from);
      vertex.fill += vertices[to].weight * (vertex.degree - common);
      vertex.degree += vertices[to].weight;
      vertex.neighbours.push_back(to);
    }
    links_.add(a, b);
  }

  EdgeSet links_;
};

}  // namespace

Labels min_fill_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random,
                      const std::function<void(int64_t, size_t)>& note) {
  LabelGraph links(graph);
  MinHeap queue;
  int64_t noted = 0;
  const auto note_progress = [&] {
    const int64_t more = links.lookups() - std::exchange(noted, links.lookups());
    if (note) note(more, links.most_bytes() + 3 * queue.size() * sizeof(Keyed));
  };
  for (const Labels& labels : tensors) {
    links.link_all(labels);
    note_progress();
  }

  // Each order has its own blend of fill, fill per neighbour, weight of neighbours, and chance.
  const double noise = 0.01 + 0.4 * random.uniform() * random.uniform();
  const double per_neighbour = random.below(2);
  const double degree_weight = random.below(2) * random.uniform();
  std::vector<double> bias(graph.label_count());
  for (double& factor : bias) factor = 1 + noise * random.uniform();
  const auto rank_of = [&](int label) {
    const Vertex& vertex = links.vertices[label];
    const double rank = vertex.fill + (0.01 + degree_weight) * kUnitsPerBit * vertex.degree;
    return bias[label] * rank / (1 + per_neighbour * (vertex.degree + vertex.weight));
  };

  Labels order;
  for (;; note_progress()) {
    for (const int label : links.changed) {
      links.vertices[label].changed = false;
      if (!graph.is_open[label]) queue.emplace(rank_of(label), label);
    }
    links.changed.clear();
    if (queue.empty()) return order;
    const auto [rank, label] = queue.top();
    queue.pop();
    Vertex& vertex = links.vertices[label];
    if (vertex.eliminated || rank != rank_of(label)) continue;
    order.push_back(label);
    if (vertex.degree > kMostWeightedDegree || links.exhausted()) {
      vertex.eliminated = true;
    } else {
      links.remove(label);
    }
  }
}

}  // namespace tropical::planner
