// The ways to find a path and to improve it. torch_tropical/network/_planner.py schedules them.
#pragma once

#include <optional>

#include "arithmetic.h"
#include "hypergraph.h"

namespace tropical::planner {

// The path with the fewest terms and entries, if the network is small enough to try them all.
std::optional<Path> optimal_path(const Hypergraph& graph);

struct Annealing {
  int64_t moves;
  // A move that doubles the cost of its two steps is taken with probability 2^(-1 / temperature).
  double first_temperature, last_temperature;
  double roomy_width;  // Results that are wider than this pay for it.
};

Path anneal(const Hypergraph& graph, const Path& path, const Annealing& annealing, Random& random);

}  // namespace tropical::planner
