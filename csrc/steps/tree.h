// Which labels each tensor of a contraction keeps, and which are summed in making it.
#pragma once

#include <algorithm>

#include "schedule.h"

namespace tropical::steps {

// Labels ascend, and those of size 1 are left out.
struct Node {
  std::array<int, 2> children{kAbsent, kAbsent};
  Labels kept;
  Labels summed;

  bool keeps(int label) const { return std::ranges::binary_search(kept, label); }
};

// The operands come first, and the root last. An operand is never the root, and has a parent of its
// own if it alone has some label.
class Tree {
 public:
  Tree(const Network& network, const Path& path) : users_(network.sizes.size()) {
    for (const Labels& input : network.inputs) {
      Labels& kept = nodes_.emplace_back().kept;
      std::ranges::copy_if(input, std::back_inserter(kept),
                           [&](int label) { return network.sizes[label] > 1; });
      std::ranges::sort(kept);
      kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
      for (const int label : kept) ++users_[label];
    }
    for (const int label : network.output) ++users_[label];

    std::vector<int> node_of;
    for (int operand = 0; operand < std::ssize(network.inputs); ++operand) {
      const bool has_own_label =
          std::ranges::any_of(nodes_[operand].kept, [&](int label) { return users_[label] == 1; });
      node_of.push_back(has_own_label || path.empty() ? join(operand, kAbsent) : operand);
    }
    for (const auto& [x, y] : path) node_of.push_back(join(node_of[x], node_of[y]));
  }

  const Node& operator[](int node) const { return nodes_[node]; }
  int size() const { return static_cast<int>(nodes_.size()); }

 private:
  int join(int x, int y) {
    Labels labels = nodes_[x].kept;
    if (y != kAbsent) {
      for (const int label : nodes_[y].kept) {
        if (nodes_[x].keeps(label)) {
          --users_[label];
        } else {
          labels.push_back(label);
        }
      }
      std::ranges::sort(labels);
    }
    Node& node = nodes_.emplace_back();
    node.children = {x, y};
    for (const int label : labels) (users_[label] == 1 ? node.summed : node.kept).push_back(label);
    return size() - 1;
  }

  std::vector<Node> nodes_;
  std::vector<int> users_;  // For each label, the tensors not yet contracted that have it.
};

}  // namespace tropical::steps
