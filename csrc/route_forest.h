// One source's predecessors, which are not yet a tree, and the team of threads that works on them.
//
// A team shares out the vertices. Its `collect`, `any` and `least` also wait for all its threads.
// No result depends on the order of a list, so all teams give the same tree.
#pragma once

#include "routes.h"

#ifdef __CUDACC__
#define TT_TEAM __device__
#else
#define TT_TEAM
#endif

namespace tropical {

// What a vertex loses by taking an offer, and then the vertex, so that no two are equal.
using Loss = unsigned long long;
constexpr Loss kNoOffer = ~0ULL;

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
  int* entries;  // The rooted vertex that it would move to.
  int* waiting;
  int* fresh;  // Those that joined the tree last. Pointer jumping borrows it.
};

}  // namespace tropical
