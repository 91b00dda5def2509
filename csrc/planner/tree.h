// A path as a binary tree whose nodes know their labels.
#pragma once

#include "hypergraph.h"

namespace tropical::planner {

inline constexpr int kNone = -1;

struct Node {
  Labels labels;
  std::array<int, 2> children{kNone, kNone};
  int parent = kNone;
  double entries = 1;
  double terms = 0;
};

// The operands come first, and the root is last.
struct Tree {
  Tree(const Hypergraph& graph, const Path& path);

  // Depth first, and of two branches first the one that makes the peak of memory lower.
  Path path() const;

  int operands;
  std::vector<Node> nodes;
};

}  // namespace tropical::planner
