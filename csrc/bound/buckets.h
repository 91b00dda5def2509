// Bucket elimination within each region. A bucket too large for the budget is split in
// mini-buckets.
#pragma once

#include "bound/regions.h"

namespace tropical::bound {

// A table of the model, a shift, or the sum of its inputs, maximized over the variable that it
// eliminates.
struct Node {
  static constexpr size_t kMostInputs = 5;

  Labels scope;  // Ascending, but for a table's. It has the eliminated variable, as its last.
  Labels inputs;
  bool eliminates = false;
  // Whether no cost is shifted in it or below it, so that it is computed once.
  bool is_fixed = true;

  Labels result_scope() const { return {scope.begin(), scope.end() - (eliminates ? 1 : 0)}; }
};

// The nodes that belong to one variable: those of its tables and messages that have no later one.
struct Bucket {
  Labels tables;
  Labels messages;  // The clusters of later buckets whose results arrive here.
  Labels sums;      // Of inputs, for clusters that would have too many.
  Labels clusters;  // Each eliminates the variable.
  // They come in pairs that add up to 0, and are inputs of two clusters.
  Labels shifts;
};

// Variables are numbered by their positions in the order, and eliminated from the last to the
// first.
struct Buckets {
  static constexpr double kMostEntries = 1 << 28;  // Of a table, whose offsets are ints.

  Buckets(const Model& whole, const Regions& regions, Watch& watch);

  Labels order;
  Variables model;
  // The tables come first, in the model's order, and every node after its inputs.
  Vector<Node> nodes;
  Vector<int> shares;  // For each table, the regions that each get an equal part of it.
  Vector<Bucket> buckets;
  Labels roots;  // The clusters whose results are numbers, which add up to the bound.
  bool is_exact = true;
  double terms = 0;  // Of one pass.
};

}  // namespace tropical::bound
