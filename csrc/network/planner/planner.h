// The ways to find a path and to improve it. torch_tropical/network/_order.py schedules them.
#pragma once

#include <functional>
#include <optional>

#include "network/fused_steps.h"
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

// Up to this many entries, a tensor stays in a cache.
constexpr double kCachedEntries = 0x1p18;

// The cost of writing an entry of a result and reading it again, measured in terms. A large one
// mostly stays in the tile of fused steps, and bears a share of the tile's trip to memory.
inline double entry_price(double entries) { return entries > kCachedEntries ? 10 : 2; }

// What a step costs on top of that if it cannot be fused, for each entry of its largest tensor. It
// makes that whole trip alone, and as a product often a second one to be permuted. `added` is the
// number of results for each K entries of the larger input.
inline double unfused_price(double k, double added, double smaller_input, double largest) {
  using network::FusedSteps;
  const bool is_fused = k <= FusedSteps::kMostTerms && added <= FusedSteps::kMostNew &&
                        smaller_input <= k * added * (1 << FusedSteps::kMostKeptLabels);
  return is_fused || largest <= kCachedEntries ? 0 : 40;
}

// The price of a step whose inputs have a and b entries, apart from that of its result's entries.
inline double work_price(double terms, double entries, double a, double b) {
  const double largest = std::max({entries, a, b});
  if (largest <= kCachedEntries) return terms;
  return terms +
         largest * unfused_price(terms / entries, terms / std::max(a, b), std::min(a, b), largest);
}

struct Cost {
  // The logarithm of what the planner minimises.
  double score() const { return (terms + traffic + Magnitude(1)).log(); }

  Magnitude largest;  // Entries of the largest result, or of the output.
  Magnitude terms{0};
  Magnitude traffic{0};  // What all entries cost to move.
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

// The paths of plain sweeps, which follow the order in which the network is written: operand by
// operand, by each operand's earliest label, and label by label.
std::array<Path, 3> plain_sweeps(const Hypergraph& graph);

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
