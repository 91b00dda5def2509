// Contraction trees: a whole path with the labels of its nodes, and a path that is being built.
#pragma once

#include "network/planner/hypergraph.h"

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

// A contraction under way: the steps so far, and the tensors that are left.
class Forest {
 public:
  explicit Forest(const Hypergraph& graph);

  // Takes the steps whose result is no larger than one of their tensors. They never add width.
  void simplify();
  // The labels of the tensors that are left.
  std::vector<Labels> remaining() const;
  // For each label in turn contracts the tensors that have it, and at the end all others.
  Path eliminate(const Labels& order) &&;

 private:
  int current(int tensor);
  std::vector<int> holders_of(int label, size_t most);
  int partner_of(int tensor);
  int join(int a, int b);
  void join_smallest_first(const std::vector<int>& tensors);
  void join_equals();
  std::vector<int> tensors_left() const;

  const Hypergraph& graph_;
  std::vector<Labels> labels_;
  std::vector<int> uses_;
  std::vector<int> successor_;  // Union-find: a tensor that absorbed this one, or else itself.
  std::vector<std::vector<int>> holders_;  // By label. Some may have been contracted since.
  std::vector<bool> listed_;
  Path path_;
};

}  // namespace tropical::planner
