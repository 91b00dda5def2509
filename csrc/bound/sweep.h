// Dynamic programming over the whole model, on only those states of the frontier whose value so
// far, plus the regions' bound on the rest, reaches a floor. That sum is a state's hope.
#pragma once

#include "bound/relaxation.h"
#include "bound/trellis.h"

namespace tropical::bound {

// Which of the ways into a state are recorded.
enum class Ways : unsigned char { kBest, kTied, kAll };

struct Swept {
  Score best = kForbidden;
  Trellis trellis;  // Finished, unless nothing reached the floor.
  // The highest hope that did not fit in the beam. No assignment above it, and at or above the
  // floor, is missing from the trellis.
  Score dropped = kForbidden;
};

class Sweep {
 public:
  Sweep(const Model& model, const Buckets& tree, Watch& watch);

  Swept run(const Relaxation& relaxation, Score floor, Size beam, Ways ways, Watch& watch) const;

 private:
  // A key is the states of the frontier's variables, packed in words. Bits that a table's index
  // takes in the same order are a run.
  struct Field {
    int word;
    int shift;
    uint64_t mask;
  };
  struct Run {
    Field field;
    int stride;
  };
  struct Lookup {
    int node;
    int stride;  // Of the step's variable.
    Vector<Run> runs;
  };
  struct Step {
    Vector<Lookup> tables;
    Vector<Lookup> arriving;  // Messages that enter the bound on the rest.
    Vector<Lookup> leaving;
    Vector<Field> retiring;  // Of the variables that no later step needs.
    Field own;               // Its mask is 0 if no later step needs it.
  };
  class Frontier;

  const Model& model_;
  const Buckets& tree_;
  Vector<Step> steps_;
  int words_ = 0;
};

}  // namespace tropical::bound
