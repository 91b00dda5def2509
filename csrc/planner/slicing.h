// Chooses labels to slice, from a rough model of memory.
#pragma once

#include "hypergraph.h"

namespace tropical::planner {

// Labels whose slicing saves memory at a low price in terms, the best first. A saving beyond a
// factor of 2^wanted_bits earns nothing. With `together`, each label is the best once those before
// it are sliced, and the list ends when they save enough; otherwise they are alternatives.
struct Slicing {
  double wanted_bits;
  bool keeps_indices;
  bool together;
  int most_labels;
};

Labels labels_to_slice(const Hypergraph& graph, const Path& path, const Slicing& slicing);

}  // namespace tropical::planner
