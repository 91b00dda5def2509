// A contraction under way: the steps so far, and the tensors that are left.
#pragma once

#include "hypergraph.h"

namespace tropical::planner {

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
  std::vector<int> successor_;             // A tensor that holds this one, or else itself.
  std::vector<std::vector<int>> holders_;  // By label. Some may have been contracted since.
  std::vector<bool> listed_;
  Path path_;
};

}  // namespace tropical::planner
