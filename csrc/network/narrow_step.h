// A step with a short K that picks the best term or takes a user's sum, as plain data. Each input
// has a stride of its own along every axis of the result, so it is read in place.
#pragma once

#include "contract/reduction.h"
#include "network/chosen_reducer.h"

namespace tropical::network {

using InputAxis = StridedAxis<2>;  // With the strides of kA and kB.

struct Buffers {
  const void* a;
  const void* b;
  void* values;     // Contiguous.
  Indices indices;  // Of one byte if K is at most 256. They are never negative.
};

struct NarrowStep {
  int semiring;
  UserTerms user;
  bool has_one_input;
  bool is_bounded;
  Dtype dtype;
  Buffers buffers;
  InputAxis k;
  IndexSpace<2> outputs;
};

}  // namespace tropical::network
