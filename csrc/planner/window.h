// A connected part of a tree, with few enough labels for sets of bits. Annealing one window after
// another makes a move cost the same in any network, and spends the moves where the terms are.
#pragma once

#include "arithmetic.h"
#include "cost.h"
#include "label_set.h"
#include "tree.h"

namespace tropical::planner {

// What the annealing takes a step to cost.
struct Prices {
  static constexpr double kCrowding = 48;  // For each entry of a result beyond the roomy ones.

  double of_result(double entries) const {
    return entry_price(entries) * entries + kCrowding * std::max(0.0, entries - roomy);
  }
  double of(const Node& step) const { return step.terms + of_result(step.entries); }

  double roomy;
};

class Window {
 public:
  Window(const Hypergraph& graph, Tree& tree, Prices prices);

  // Grows from this step, through costly steps first. Returns how many steps can move.
  int open(int centre, Random& random);
  // Offers each step a rotation, so many times.
  void sweep(double temperature, int times, Random& random);
  // Writes the steps back into the tree.
  void close();

 private:
  struct Part {
    LabelSet labels;
    double terms, price;  // The price is that of the result.
    int parent;
    std::array<int, 2> children;
    int node;
  };

  std::vector<int> steps_around(int centre, Random& random);

  Tree& tree_;
  Prices prices_;
  Alphabet alphabet_;
  std::vector<bool> is_settled_;
  std::vector<int> places_;  // Of the tree's nodes among the parts.
  std::vector<Part> parts_;  // The top step, the other steps, and then their other tensors.
  int steps_ = 0;
};

}  // namespace tropical::planner
