// Turns one source's choices of predecessors into a tree, on either device.
//
// Each vertex chose the last edge of a best path on its own, so choices can form cycles: across
// edges that cost nothing, or too little to survive rounding. A vertex is rooted once its
// predecessors lead to the source. The others only ever move to a rooted one, which makes no cycle.
#pragma once

#include "paths/routes.h"
#include "paths/team.h"

namespace tropical {

// How far an edge falls short of a vertex's choice, in the high half. The low half holds the
// vertex, so that no two are equal.
using Loss = unsigned long long;
constexpr Loss kNoOffer = ~0ULL;

// One source's predecessors, which are not yet a tree, and the team of threads that works on them.
//
// A team divides the vertices among its threads. Its `collect`, `any` and `least` are also
// barriers. No result depends on the order of a list, so all teams give the same tree.
template <class Scoring, class Team>
struct RouteForest {
  using Entry = typename Scoring::Entry;
  using Score = typename Scoring::Score;

  TT_TEAM RouteForest(const Routes& routes, Scoring semiring, Size row, void* scratch)
      : scoring(semiring),
        n(routes.n),
        source(static_cast<int>(row % n)),
        paths(static_cast<const Entry*>(routes.paths) + row * n),
        edges(static_cast<const Entry*>(routes.edges) + (row - source) * n),
        choices(routes.choices + row * n),
        parents(routes.predecessors + row * n),
        goals(static_cast<Score*>(scratch)),
        offers(goals + n),
        roots(reinterpret_cast<int*>(offers + n)),
        entries(roots + n),
        waiting(entries + n),
        fresh(waiting + n) {}

  template <class Body>
  static TT_TEAM void each(int count, const Body& body) {
    for (int i = Team::rank(); i < count; i += Team::size()) body(i);
  }

  TT_TEAM bool reachable(int v) const { return paths[v] != scoring.zero(); }
  TT_TEAM bool rooted(int v) const { return roots[v] == source; }
  TT_TEAM Score via(Size u, int v) const {
    return scoring.term(scoring.to_score(paths[u]), scoring.to_score(edges[u * n + v]));
  }
  // What an edge must offer to tie with v's choice.
  TT_TEAM Score goal(int v) const {
    return parents[v] >= 0 ? via(parents[v], v) : scoring.to_score(paths[v]);
  }
  // The leading bits of a positive float order like the float. Any loss ranks behind a tie.
  TT_TEAM Loss loss(int v, Score wanted, Score offer) const {
    if (!(offer > scoring.to_score(scoring.zero()))) return kNoOffer;
    if (offer >= wanted) return 0;
    if (!(offer < wanted)) return kNoOffer;  // NaN, whose bits may differ from call to call.
    const double difference = static_cast<double>(wanted) - static_cast<double>(offer);
    return (bit_cast<Loss>(difference) >> 32 << 32) | (v + 1U);
  }

  // Follows the predecessors by pointer jumping, and lists the cycles' vertices as waiting.
  TT_TEAM int find_cycles() const {
    each(n, [&](int v) {
      roots[v] = parents[v] >= 0 ? static_cast<int>(parents[v]) : v;
      entries[v] = -1;
    });
    Team::wait();
    bool moved = true;
    for (Size steps = 1; moved && steps < n; steps *= 4) {
      each(n, [&](int v) { fresh[v] = roots[roots[v]]; });
      Team::wait();
      moved = false;
      each(n, [&](int v) { moved |= (roots[v] = fresh[fresh[v]]) != fresh[v]; });
      moved = Team::any(moved);
    }
    each(n, [&](int v) {
      if (!rooted(v)) entries[roots[v]] = n;
    });
    return Team::collect(n, waiting, [&](int v) { return entries[v] == n && reachable(v); });
  }

  Scoring scoring;
  int n;
  int source;
  const Entry* paths;
  const Entry* edges;
  const int* choices;
  long long* parents;
  Score* goals;
  Score* offers;
  int* roots;    // Where a vertex's predecessors lead.
  int* entries;  // The rooted vertex that would become its predecessor.
  int* waiting;  // The vertices that need a new predecessor.
  int* fresh;    // Those that joined the tree last. Pointer jumping borrows it.
};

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

// Where rounding left no tie, moves the waiting vertex that loses least. As in Edmonds' algorithm,
// that is right if its cycle has no cheaper way in.
template <class Scoring, class Team>
TT_TEAM bool open_nearest_cycle(const RouteForest<Scoring, Team>& forest, int waiting) {
  const auto loss = [&](int u, int v) { return forest.loss(v, forest.goal(v), forest.via(u, v)); };
  Loss least = kNoOffer;
  for (int i = 0; i < waiting; ++i) {
    forest.each(forest.n, [&](int u) {
      if (forest.rooted(u)) least = min(least, loss(u, forest.waiting[i]));
    });
  }
  least = Team::least(least);
  if (least == kNoOffer) return false;

  const auto nearest = static_cast<int>(static_cast<unsigned>(least) - 1);
  bool rivalled = false;
  int v = nearest;
  do {
    forest.each(forest.n, [&](int u) {
      if (!forest.rooted(u)) {
        rivalled |= u != forest.parents[v] && loss(u, v) >> 32 <= least >> 32;
      } else if (loss(u, v) == least) {
        Team::lower(forest.entries[v], u);
      }
    });
    v = static_cast<int>(forest.parents[v]);
  } while (v >= 0 && v != nearest);
  if (Team::any(rivalled)) return false;
  if (Team::rank() == 0) forest.parents[nearest] = forest.entries[nearest];
  Team::wait();
  return true;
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

// As in Prim's algorithm, each waiting vertex keeps its best offer from the rooted ones. All
// whose offers tie join the tree. If rounding left no tie, the one that loses least does.
template <class Scoring, class Team>
TT_TEAM void grow(const RouteForest<Scoring, Team>& forest) {
  forest.each(forest.n, [&](int v) {
    forest.goals[v] = forest.goal(v);
    forest.offers[v] = forest.scoring.to_score(forest.scoring.zero());
    forest.entries[v] = -1;
  });
  const auto loss = [&](int v) { return forest.loss(v, forest.goals[v], forest.offers[v]); };
  int fresh = Team::collect(forest.n, forest.fresh, [&](int v) { return forest.rooted(v); });
  while (fresh > 0) {
    const int waiting = Team::collect(
        forest.n, forest.waiting, [&](int v) { return !forest.rooted(v) && forest.reachable(v); });
    for (int j = 0; j < fresh; ++j) make_offers(forest, forest.fresh[j], waiting);

    Loss least = kNoOffer;
    forest.each(waiting, [&](int i) { least = min(least, loss(forest.waiting[i])); });
    least = Team::least(least);
    fresh = Team::collect(forest.n, forest.fresh, [&](int v) {
      return least != kNoOffer && !forest.rooted(v) && loss(v) == least;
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
    budget -= max<Size>(on_cycles, ceil_div(forest.n, kMostRounds));
    if (budget < 0 || !(open_cycles(forest, on_cycles) || open_nearest_cycle(forest, on_cycles))) {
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
