// What a path costs, and what the planner minimises.
#pragma once

#include <cstdlib>
#include "arithmetic.h"
#include "hypergraph.h"

namespace tropical::planner {

inline double knob(const char* name, double usual) {
  const char* v = getenv(name);
  return v ? atof(v) : usual;
}
// Writing an entry of a step's result and reading it again, in terms.
inline const double kEntryCost = knob("ENTRY", 4);
// An entry of the largest result costs this much more, for the memory that it takes.
inline const double kLargestEntryCost = knob("LARGEST", 16);

struct Cost {
  Magnitude largest;  // Entries of the largest result, or of the output.
  Magnitude terms{0};
  Magnitude entries{0};  // Of all results.

  // The logarithm of what the planner minimises.
  double score() const {
    return (terms + entries * Magnitude(kEntryCost) + largest * Magnitude(kLargestEntryCost)).log();
  }
};

// Takes near-linear time, however many labels the results have.
Cost cost_of(const Hypergraph& graph, const Path& path);

}  // namespace tropical::planner
