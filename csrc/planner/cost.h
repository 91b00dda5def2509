// What a path costs, and what the planner minimises.
#pragma once

#include "arithmetic.h"
#include "hypergraph.h"

namespace tropical::planner {

// Writing an entry of a result and reading it again, in terms. It is cheaper while a cache holds
// it.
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

}  // namespace tropical::planner
