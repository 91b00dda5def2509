// Lays out the passes over the buckets as phases of messages and matchings, and their arena.
#pragma once

#include "bound/buckets.h"
#include "bound/phase.h"

namespace tropical::bound {

struct Pass {
  Vector<Message> messages;
  Vector<Matching> matchings;
  Vector<Phase> phases;
  double reads = 0;
};

struct Passes {
  Passes(const Buckets& tree, Watch& watch);

  Pass fixed;   // The results of the nodes that never change.
  Pass upward;  // Those of the others, from the last bucket to the first.
  Pass round;   // Down and up again, matching the clusters of each bucket on the way.
  Vector<int> offsets;

  // The arena begins with what the host writes: the tables, and the shifts. The clusters' results
  // follow, which it reads. Those of the roots are the first.
  Vector<Size> results;  // For each node.
  Size written_entries = 0;
  Size read_entries = 0;
  Size arena_entries = 0;
};

}  // namespace tropical::bound
