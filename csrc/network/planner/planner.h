// The ways to find a path and to improve it. torch_tropical/network/_order.py schedules them.
#pragma once

#include <functional>
#include <optional>

#include "network/planner/arithmetic.h"
#include "network/planner/hypergraph.h"

namespace tropical::planner {

// The path with the fewest terms and entries, if the network is small enough to try them all.
std::optional<Path> optimal_path(const Hypergraph& graph);

struct Annealing {
  int64_t moves;
  // A move that doubles the cost of its two steps is taken with probability 2^(-1 / temperature).
  double first_temperature, last_temperature;
  double roomy_width;  // Results of more than 2^this entries are penalized.
};

Path anneal(const Hypergraph& graph, const Path& path, const Annealing& annealing, Random& random);

// The cost of writing an entry of a result and reading it again, measured in terms. It is lower
// while a cache holds the result.
inline double entry_price(double entries) { return entries > 0x1p18 ? 5 : 2; }

struct Cost {
  // The logarithm of what the planner minimises.
  double score() const { return (terms + traffic + Magnitude(1)).log(); }

  Magnitude largest;  // Entries of the largest result, or of the output.
  Magnitude terms{0};
  Magnitude traffic{0};  // The price of the entries of all results.
};

// Takes near-linear time, however many labels the results have.
Cost cost_of(const Hypergraph& graph, const Path& path);

// An order in which to sum the labels of these tensors, without those of the output. Next comes the
// label whose sum brings the fewest labels together for the first time. It keeps telling `note`
// how many more links it has looked up, and the most bytes that it needs for now. That may throw to
// end it.
Labels min_fill_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random,
                      const std::function<void(int64_t, size_t)>& note = {});

// Another such order. A front moves from one end of the network to another, which suits lattices.
Labels sweep_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random);

struct Slicing {
  double wanted_bits;  // To shrink the memory by more than 2^this earns nothing.
  bool keeps_indices;
  // Whether each label is the best once those before it are sliced, rather than an alternative.
  bool together;
  int most_labels;
};

struct Choice {
  int label;
  double price;  // Positive. About log2 of the factor by which the work of all slices grows.
};

// The labels that save the most memory for their price come first. Empty if none can be sliced.
std::vector<Choice> labels_to_slice(const Network& network, const Path& path,
                                    const Slicing& slicing);

}  // namespace tropical::planner
