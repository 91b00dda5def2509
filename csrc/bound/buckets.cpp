#include "bound/buckets.h"

#include <tuple>

namespace tropical::bound {
namespace {

constexpr double kWorkPerNode = 6e-7;
// A bucket may have thousands of clusters. An input tries only the latest.
constexpr size_t kMostTried = 32;

using Region = std::pair<int, int>;  // Its number, and which length of it.

struct Input {
  Region region;
  int node;
  Labels scope;  // Ascending.
};

struct Cluster {
  Region region;
  Labels scope;
  Labels inputs;
};

Labels united(const Labels& a, const Labels& b) {
  Labels labels;
  labels.reserve(a.size() + b.size());
  std::ranges::set_union(a, b, std::back_inserter(labels));
  return labels;
}

// Each input, the largest first, joins the cluster with which it has most in common, if it fits.
Vector<Cluster> clustered(const Variables& model, Vector<Input> inputs, double most_entries) {
  std::ranges::sort(inputs, {}, [&](const Input& input) {
    return std::tuple(input.region, -model.entries_of(input.scope), input.node);
  });
  Vector<Cluster> clusters;
  size_t first = 0;
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Input& input = inputs[at];
    if (at > 0 && input.region != inputs[at - 1].region) first = clusters.size();
    if (clusters.size() - first > kMostTried) ++first;
    Cluster* best = nullptr;
    double most_common = 0;
    for (Cluster& cluster : std::span(clusters).subspan(first)) {
      double common = 1;
      double entries = 1;
      for_each_label(cluster.scope, input.scope, [&](int variable, bool is_shared) {
        entries *= model.sizes[variable];
        if (is_shared) common *= model.sizes[variable];
      });
      const bool fits = entries <= max(most_entries, model.entries_of(cluster.scope));
      if (fits && common > most_common) std::tie(best, most_common) = std::pair(&cluster, common);
    }
    if (best == nullptr) best = &clusters.emplace_back(Cluster{input.region, {}, {}});
    best->scope = united(best->scope, input.scope);
    best->inputs.push_back(input.node);
  }
  return clusters;
}

// Gives each cluster a pair of shifts with the earlier one that has most in common with it.
void link(Buckets& tree, Bucket& bucket, Vector<Cluster>& clusters) {
  for (size_t at = 1; at < clusters.size(); ++at) {
    Cluster* partner = nullptr;
    Labels shared;
    for (size_t earlier = at - min(at, kMostTried); earlier < at; ++earlier) {
      Labels common;
      std::ranges::set_intersection(clusters[at].scope, clusters[earlier].scope,
                                    std::back_inserter(common));
      if (tree.model.entries_of(common) < tree.model.entries_of(shared)) continue;
      partner = &clusters[earlier];
      shared = std::move(common);
    }
    for (Cluster* cluster : {partner, &clusters[at]}) {
      cluster->inputs.push_back(bucket.shifts.emplace_back(std::ssize(tree.nodes)));
      tree.nodes.push_back({.scope = shared, .is_fixed = false});
    }
  }
}

// Returns the node of their sum.
int add_up(Buckets& tree, Bucket& bucket, std::span<const int> inputs) {
  Node sum{{}, {inputs.begin(), inputs.end()}};
  for (const int input : sum.inputs) {
    sum.scope = united(sum.scope, ascending_set(tree.nodes[input].result_scope()));
    sum.is_fixed = sum.is_fixed && tree.nodes[input].is_fixed;
  }
  tree.terms += tree.model.entries_of(sum.scope);
  tree.nodes.push_back(std::move(sum));
  return bucket.sums.emplace_back(std::ssize(tree.nodes) - 1);
}

Node cluster_node(Buckets& tree, Bucket& bucket, Cluster cluster) {
  Labels& inputs = cluster.inputs;
  const auto is_fixed = [&](int node) { return tree.nodes[node].is_fixed; };
  std::ranges::sort(inputs, {}, [&](int input) {
    const Node& node = tree.nodes[input];
    const double entries = tree.model.entries_of(node.scope);
    const double result = node.eliminates ? entries / tree.model.sizes[node.scope.back()] : entries;
    return std::tuple(!node.is_fixed, result, input);
  });
  // Small tables are added once, and not in every pass.
  const double entries = tree.model.entries_of(cluster.scope);
  Labels scope;
  size_t small = 0;
  for (; small < min(inputs.size(), Node::kMostInputs) && is_fixed(inputs[small]); ++small) {
    scope = united(scope, ascending_set(tree.nodes[inputs[small]].result_scope()));
    if (4 * tree.model.entries_of(scope) > entries) break;
  }
  size_t first = 0;  // The inputs before it have been replaced by sums.
  if (small > 1) {
    first = small - 1;
    inputs[first] = add_up(tree, bucket, std::span(inputs).first(small));
  }
  while (inputs.size() - first > Node::kMostInputs) {
    const size_t count = min(inputs.size() - first + 1 - Node::kMostInputs, Node::kMostInputs);
    inputs.push_back(add_up(tree, bucket, std::span(inputs).subspan(first, count)));
    first += count;
  }
  inputs.erase(inputs.begin(), inputs.begin() + static_cast<int>(first));
  tree.terms += entries;
  return {cluster.scope, inputs, true, std::ranges::all_of(inputs, is_fixed)};
}

}  // namespace

Buckets::Buckets(const Model& whole, const Regions& regions, Watch& watch)
    : order(regions.order), buckets(order.size()) {
  Vector<int> positions(order.size());
  for (const int variable : order) {
    positions[variable] = model.variable_count();
    model.sizes.push_back(whole.sizes[variable]);
  }
  Vector<Vector<Input>> waiting(order.size());
  for (const Table& table : whole.tables) {
    const auto number = static_cast<int>(nodes.size());
    Labels& scope = nodes.emplace_back().scope;
    Span span = regions.spans[table.scope.front()];
    for (const int variable : table.scope) {
      scope.push_back(positions[variable]);
      span = {max(span.first, regions.spans[variable].first),
              min(span.last, regions.spans[variable].last)};
    }
    const Labels ascending = ascending_set(scope);
    buckets[ascending.back()].tables.push_back(number);
    shares.push_back(span.last + 1 - span.first);
    for (int strip = span.first; strip <= span.last; ++strip) {
      const Region region{strip, ascending.back() / regions.length};
      waiting[ascending.back()].push_back({region, number, ascending});
    }
    watch.spend(kWorkPerNode);
  }

  for (int variable = model.variable_count(); variable-- > 0;) {
    Bucket& bucket = buckets[variable];
    watch.spend(kWorkPerNode * real(std::ssize(waiting[variable])));
    Vector<Cluster> clusters =
        clustered(model, std::move(waiting[variable]), min(regions.most_entries, kMostEntries));
    is_exact = is_exact && clusters.size() < 2;
    link(*this, bucket, clusters);
    for (Cluster& cluster : clusters) {
      const Region region = cluster.region;
      nodes.push_back(cluster_node(*this, bucket, std::move(cluster)));
      const int number = bucket.clusters.emplace_back(std::ssize(nodes) - 1);
      const Labels scope = nodes.back().result_scope();
      (scope.empty() ? roots : buckets[scope.back()].messages).push_back(number);
      if (!scope.empty()) waiting[scope.back()].push_back({region, number, scope});
    }
  }
}

}  // namespace tropical::bound
