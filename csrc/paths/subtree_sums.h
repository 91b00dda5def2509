// The gradient of one source's distances: a vertex's last edge gets the sum over its subtree.
#pragma once

#include "paths/sources.h"
#include "paths/team.h"

namespace tropical {

// `count` must have run for all vertices before `climb` does for any.
template <class T, class Team>
struct SubtreeSums {
  TT_TEAM SubtreeSums(const RouteGradient& gradient, Size tree, double* zeros, int* more_zeros)
      : job(gradient), first(tree * gradient.trees.n), sums(zeros), awaited(more_zeros) {}

  // Negative if there is none, or if the trees are not those of a search.
  TT_TEAM Size parent(Size v) const {
    const Size u = job.trees.predecessors[first + v];
    const Size edge = job.trees.last_edges[first + v];
    return u < job.trees.n && edge >= 0 && edge < job.trees.edges ? u : -1;
  }

  TT_TEAM void count(Size v) const {
    if (const Size u = parent(v); u >= 0) Team::add(awaited[u], 1);
  }

  // A vertex gets an amount from itself and one from each child. Whoever brings the last carries
  // the sum on to the parent, so nobody waits.
  TT_TEAM void climb(Size v) const {
    double amount = static_cast<const T*>(job.grad)[first + v];
    for (Size u = parent(v); u >= 0; v = u, u = parent(v)) {
      Team::add(sums[v], amount);
      Team::fence();
      if (Team::add(awaited[v], -1) != 0) return;
      Team::fence();
      amount = Team::add(sums[v], 0.0);
      T& gradient = static_cast<T*>(job.gradient)[job.trees.last_edges[first + v]];
      Team::add(gradient, static_cast<T>(amount));
    }
  }

  const RouteGradient& job;
  Size first;
  double* sums;
  int* awaited;
};

}  // namespace tropical
