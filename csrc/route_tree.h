// Turns one source's choices of predecessors into a tree, on either device.
//
// Each vertex chose the last edge of a best path on its own, so choices can form cycles: across
// edges that cost nothing, or too little to survive rounding. A vertex is rooted once its
// predecessors lead to the source. The others only ever move to a rooted one, which makes no cycle.
#pragma once

#include "route_forest.h"

namespace tropical {

// Moves each waiting vertex to the lowest rooted one that ties, and tells whether any moved.
template <class Scoring, class Team>
TT_TEAM bool open_cycles(const RouteForest<Scoring, Team>& forest, int waiting) {
  for (int i = 0; i < waiting; ++i) {
    const int v = forest.waiting[i];
    const auto wanted = forest.goal(v);
    forest.each(forest.n, [&](int u) {
      if (forest.rooted(u) && forest.via(u, v) >= wanted) Team::lower(forest.entries[v], u);
    });
  }
  Team::wait();
  bool moved = false;
  forest.each(waiting, [&](int i) {
    const int v = forest.waiting[i];
    if (forest.entries[v] == forest.n) return;
    forest.parents[v] = forest.entries[v];
    moved = true;
  });
  return Team::any(moved);
}

template <class Scoring, class Team>
TT_TEAM void make_offers(const RouteForest<Scoring, Team>& forest, int u, int waiting) {
  const auto* const leaving = forest.edges + Size{u} * forest.n;
  const auto no_edge = forest.scoring.zero();
  forest.each(waiting, [&](int i) {
    const int v = forest.waiting[i];
    if (leaving[v] == no_edge) return;
    const auto score = forest.via(u, v);
    if (score > forest.offers[v] || (score == forest.offers[v] && u < forest.entries[v])) {
      forest.offers[v] = score;
      forest.entries[v] = u;
    }
  });
}

// The leading bits of a positive float order like the float. Any loss ranks behind a tie.
template <class Scoring, class Team>
TT_TEAM unsigned long long loss_and_vertex(const RouteForest<Scoring, Team>& forest, int v) {
  if (forest.entries[v] < 0) return ~0ULL;
  if (forest.offers[v] >= forest.goals[v]) return 0;
  const double loss = static_cast<double>(forest.goals[v]) - static_cast<double>(forest.offers[v]);
  return (bit_cast<unsigned long long>(loss) & ~0xffffffffULL) | (v + 1U);
}

// As in Prim's algorithm, each waiting vertex keeps its best offer from the rooted ones. All
// whose offers tie join the tree. If rounding left no tie, the one that loses least does.
template <class Scoring, class Team>
TT_TEAM void grow(const RouteForest<Scoring, Team>& forest) {
  forest.each(forest.n, [&](int v) {
    forest.goals[v] = forest.goal(v);
    forest.offers[v] = forest.scoring.to_score(forest.scoring.zero());
    forest.entries[v] = -1;
  });
  int fresh = Team::collect(forest.n, forest.fresh, [&](int v) { return forest.rooted(v); });
  while (fresh > 0) {
    const int waiting = Team::collect(
        forest.n, forest.waiting, [&](int v) { return !forest.rooted(v) && forest.reachable(v); });
    for (int j = 0; j < fresh; ++j) make_offers(forest, forest.fresh[j], waiting);

    auto least = ~0ULL;
    forest.each(waiting,
                [&](int i) { least = lesser(least, loss_and_vertex(forest, forest.waiting[i])); });
    least = Team::least(least);
    fresh = Team::collect(forest.n, forest.fresh, [&](int v) {
      return !forest.rooted(v) && forest.entries[v] >= 0 &&
             (forest.offers[v] >= forest.goals[v] || loss_and_vertex(forest, v) == least);
    });
    forest.each(fresh, [&](int j) {
      forest.parents[forest.fresh[j]] = forest.entries[forest.fresh[j]];
      forest.roots[forest.fresh[j]] = forest.source;
    });
  }
}

template <class Scoring, class Team>
TT_TEAM void build_tree(const RouteForest<Scoring, Team>& forest) {
  forest.each(forest.n, [&](int v) {
    const int u = forest.choices[v];
    forest.parents[v] =
        v != forest.source && forest.reachable(v) && u >= 0 && u < forest.n ? u : -1;
  });
  // A few cycles are opened cheaply. The budget keeps that within the cost of grow().
  constexpr int kMostRounds = 16;
  for (Size budget = forest.n;;) {
    const int on_cycles = forest.find_cycles();
    if (on_cycles == 0) break;
    budget -= greater<Size>(on_cycles, ceil_div(forest.n, kMostRounds));
    if (budget < 0 || !open_cycles(forest, on_cycles)) {
      grow(forest);
      break;
    }
  }
  forest.each(forest.n, [&](int v) {
    if (!forest.rooted(v)) forest.parents[v] = -1;
  });
  Team::wait();
}

}  // namespace tropical
