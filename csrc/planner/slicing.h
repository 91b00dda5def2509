// Chooses labels to slice, from a rough model of memory.
#pragma once

#include "../network.h"

namespace tropical::planner {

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

// Those that save the most memory for their price come first. None if nothing is left to slice.
std::vector<Choice> labels_to_slice(const Network& network, const Path& path,
                                    const Slicing& slicing);

}  // namespace tropical::planner
