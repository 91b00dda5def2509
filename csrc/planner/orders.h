// Orders in which to sum the labels of some tensors. They leave out the labels of the output.
#pragma once

#include "arithmetic.h"
#include "hypergraph.h"

namespace tropical::planner {

// Next comes the label whose sum brings the fewest labels together for the first time.
Labels min_fill_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random);

// A front moves from one end of the network to another, which suits lattices.
Labels sweep_order(const Hypergraph& graph, const std::vector<Labels>& tensors, Random& random);

}  // namespace tropical::planner
