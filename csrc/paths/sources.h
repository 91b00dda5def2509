// The search for shortest paths from chosen sources, and its gradient, as plain data.
#pragma once

#include "core/dtype.h"
#include "platform/host.h"

namespace tropical {

// Vertices are counted in an int, in steps of a team's size.
constexpr Size kMostVertices = 2'000'000'000;

// What a search tells its caller. torch_tropical/_paths/from_sources.py repeats these.
struct Findings {
  enum Flag : unsigned char {
    kMalformed = 1,
    kBadSource = 2,
    kNan = 4,
    kMinusInfinity = 8,
    kNegative = 16,
  };

  unsigned long long flags;
  unsigned long long unsorted;    // How many columns do not exceed the one before them in a row.
  unsigned long long overflowed;  // Whether a distance left the range of float64 or int64.
  unsigned long long cycle;       // How far from the end the first tree with a cycle lies, or 0.

  TT_INLINE bool allow_search() const { return flags == 0 || flags == kNegative; }
};

// Each source of each graph has a tree, which is a row of n entries in the three results.
struct Trees {
  Size graphs;
  Size sources;  // Of each graph.
  int n;
  Size edges;          // Of all graphs together.
  Size* predecessors;  // These two hold -1 where there is none.
  Size* last_edges;

  TT_INLINE Size count() const { return graphs * sources; }
};

// The graphs are one block of compressed rows. All arrays are contiguous, and none is trusted.
struct SourceSearch {
  Trees trees;
  Dtype dtype;  // Of the weights and the distances: float32, float64 or int64.
  const Size* row_offsets;
  const Size* columns;
  const void* weights;
  const Size* sources;
  bool rounds_up;  // Then rounding cannot make a cycle negative.
  void* distances;
  Findings* findings;

  // For each tree that is worked on at one time: two keys and three integers a vertex, and a count.
  TT_INLINE Size scratch_bytes() const { return round_up(Size{trees.n} * 28 + 4, 64); }
};

// Gives each edge the sum of `grad` over the routes that take it.
struct RouteGradient {
  Trees trees;
  Dtype dtype;  // float32 or float64.
  const void* grad;
  void* gradient;
};

// Calls visit(T{}) for the dtype of a search.
template <class Visitor>
void visit_weight(Dtype dtype, const Visitor& visit) {
  if (dtype == Dtype::kFloat32) return visit(float{});
  if (dtype == Dtype::kFloat64) return visit(double{});
  visit(Size{});
}

namespace cpu {
struct Host;
void run(const SourceSearch& search, const Host& host);
void run(const RouteGradient& job, const Host& host);
}  // namespace cpu

namespace cuda {
struct Device;
void run(const SourceSearch& search, const Device& device, const Allocate& allocate, void* stream);
void run(const RouteGradient& job, const Allocate& allocate, void* stream);
}  // namespace cuda

}  // namespace tropical
