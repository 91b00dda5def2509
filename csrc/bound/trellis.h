// What a sweep leaves: a layered graph whose paths are assignments. It counts and ranks them.
#pragma once

#include "bound/model.h"
#include "bound/watch.h"

namespace tropical::bound {

// A natural number of any size, with its lowest 32 bits first.
using Count = Vector<uint32_t>;

// A loss is the distance of a value below the best.
struct Level {
  Score loss;
  Count count;
};

struct Route {
  Score loss;
  Assignment states;  // One for each layer.
};

// It starts at a single node. When it is finished it also ends at one, and has no dead ends.
class Trellis {
 public:
  struct Arc {
    Score loss;  // Beside the best way into its node.
    int from;
    int to;
    int state;
  };

  // Adds a layer for that variable. Each of its nodes needs an arc without loss.
  void extend(int variable, Vector<Arc> arcs, int nodes);
  // Drops the arcs that do not lead to the last layer.
  void trim();
  // Both must be finished. The other's variables are positions in `variables`.
  void append(const Trellis& other, const Labels& variables);

  const Labels& variables() const { return variables_; }

  // The least distinct losses.
  Vector<Level> levels(Size most, Watch& watch) const;
  // The paths of least loss, in that order.
  Vector<Route> routes(Size most, Watch& watch) const;

 private:
  struct Layer {
    Vector<Arc> arcs;
    int nodes;
  };

  Labels variables_;
  Vector<Layer> layers_;
  size_t arcs_ = 0;
  size_t trimmed_layers_ = 0;
  size_t trimmed_arcs_ = 0;
};

}  // namespace tropical::bound
