// The order in which the sweep takes the variables, and the regions that are contracted apart.
#pragma once

#include "bound/coordinates.h"

namespace tropical::bound {

// Regions are numbered, and a variable lies in those from `first` to `last`. Each table has at
// least one that holds all of its variables.
struct Span {
  int first;
  int last;
};

struct Regions {
  static constexpr int kUncut = std::numeric_limits<int>::max();

  Labels order;
  Vector<Span> spans;
  double most_entries;  // Of a table. A bucket that needs more is split in mini-buckets.
  // A region is also cut after so many variables of the order. A table goes with its last one.
  int length = kUncut;
};

// Descends a min-fill elimination tree, a branch at a time.
Labels min_fill_descent(const Model& model, const Graph& graph, planner::Random& random,
                        Watch& watch);

// Whether eliminating all variables against this order takes tables of that many entries on
// average.
bool is_within(const Model& model, const Graph& graph, const Labels& order, double mean_entries,
               Watch& watch);

// Regions that only the budget of entries shapes.
Regions mini_buckets(Labels order, double budget);

// Bands of columns that share two fifths with their neighbours, each as wide as tables of that many
// entries allow on average. None if even the narrowest need far more.
std::optional<Regions> strips(const Model& model, const Graph& graph,
                              const Coordinates& coordinates, double budget, Watch& watch);

}  // namespace tropical::bound
