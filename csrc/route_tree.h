// Turns one source's choices of predecessors into a tree, on either device.
//
// Each vertex chose the last edge of a best path on its own, so choices can form cycles: across
// edges that cost nothing, or too little to survive rounding. A vertex is rooted once its
// predecessors lead to the source. The others only ever move to a rooted one, which makes no cycle.
//
// A team of threads shares out the vertices. Its `collect`, `any` and `least` also wait for all of
// them. No result depends on the order of a list, so all teams give the same tree.
#pragma once

#include "routes.h"

#ifdef __CUDACC__
#define TT_TEAM __device__
#else
#define TT_TEAM
#endif

namespace tropical {

template <class Scoring, class Team>
class RouteTree {
 public:
  TT_TEAM RouteTree(const Routes& routes, Scoring scoring, Size row, void* scratch)
      : scoring_(scoring),
        n_(routes.n),
        source_(static_cast<int>(row % n_)),
        paths_(static_cast<const Entry*>(routes.paths) + row * n_),
        edges_(static_cast<const Entry*>(routes.edges) + (row - source_) * n_),
        choices_(routes.choices + row * n_),
        parents_(routes.predecessors + row * n_),
        goals_(static_cast<Score*>(scratch)),
        offers_(goals_ + n_),
        roots_(reinterpret_cast<int*>(offers_ + n_)),
        entries_(roots_ + n_),
        waiting_(entries_ + n_),
        fresh_(waiting_ + n_) {}

  TT_TEAM void build() {
    each(n_, [&](int v) {
      const int u = choices_[v];
      parents_[v] = v != source_ && reachable(v) && u >= 0 && u < n_ ? u : -1;
    });
    // A few cycles are opened cheaply. The budget keeps that within the cost of grow().
    for (Size budget = n_;;) {
      const int on_cycles = find_cycles();
      if (on_cycles == 0) break;
      budget -= greater<Size>(on_cycles, ceil_div(n_, kMostRounds));
      if (budget < 0 || !open_cycles(on_cycles)) {
        grow();
        break;
      }
    }
    each(n_, [&](int v) {
      if (!rooted(v)) parents_[v] = -1;
    });
    Team::wait();
  }

 private:
  using Entry = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  static constexpr int kMostRounds = 16;

  template <class Body>
  static TT_TEAM void each(int count, const Body& body) {
    for (int i = Team::rank(); i < count; i += Team::size()) body(i);
  }

  TT_TEAM bool reachable(int v) const { return paths_[v] != scoring_.zero(); }
  TT_TEAM bool rooted(int v) const { return roots_[v] == source_; }
  TT_TEAM Score via(Size u, int v) const {
    return scoring_.term(scoring_.to_score(paths_[u]), scoring_.to_score(edges_[u * n_ + v]));
  }
  // What an edge must offer to tie with v's choice.
  TT_TEAM Score goal(int v) const {
    return parents_[v] >= 0 ? via(parents_[v], v) : scoring_.to_score(paths_[v]);
  }

  // Follows the predecessors by pointer jumping, and lists the cycles' vertices as waiting.
  TT_TEAM int find_cycles() {
    each(n_, [&](int v) {
      roots_[v] = parents_[v] >= 0 ? static_cast<int>(parents_[v]) : v;
      entries_[v] = -1;
    });
    Team::wait();
    bool moved = true;
    for (Size steps = 1; moved && steps < n_; steps *= 4) {
      each(n_, [&](int v) { fresh_[v] = roots_[roots_[v]]; });
      Team::wait();
      moved = false;
      each(n_, [&](int v) { moved |= (roots_[v] = fresh_[fresh_[v]]) != fresh_[v]; });
      moved = Team::any(moved);
    }
    each(n_, [&](int v) {
      if (!rooted(v)) entries_[roots_[v]] = n_;
    });
    return Team::collect(n_, waiting_, [&](int v) { return entries_[v] == n_ && reachable(v); });
  }

  // Moves each waiting vertex to the lowest rooted one that ties, and tells whether any moved.
  TT_TEAM bool open_cycles(int waiting) {
    for (int i = 0; i < waiting; ++i) {
      const int v = waiting_[i];
      const Score wanted = goal(v);
      each(n_, [&](int u) {
        if (rooted(u) && via(u, v) >= wanted) Team::lower(entries_[v], u);
      });
    }
    Team::wait();
    bool moved = false;
    each(waiting, [&](int i) {
      const int v = waiting_[i];
      if (entries_[v] == n_) return;
      parents_[v] = entries_[v];
      moved = true;
    });
    return Team::any(moved);
  }

  // As in Prim's algorithm, each waiting vertex keeps its best offer from the rooted ones. All
  // whose offers tie join the tree. If rounding left no tie, the one that loses least does.
  TT_TEAM void grow() {
    each(n_, [&](int v) {
      goals_[v] = goal(v);
      offers_[v] = scoring_.to_score(scoring_.zero());
      entries_[v] = -1;
    });
    int fresh = Team::collect(n_, fresh_, [&](int v) { return rooted(v); });
    while (fresh > 0) {
      const int waiting =
          Team::collect(n_, waiting_, [&](int v) { return !rooted(v) && reachable(v); });
      for (int j = 0; j < fresh; ++j) each(waiting, [&](int i) { offer(fresh_[j], waiting_[i]); });

      auto least = ~0ULL;
      each(waiting, [&](int i) { least = lesser(least, loss_and_vertex(waiting_[i])); });
      least = Team::least(least);
      fresh = Team::collect(n_, fresh_, [&](int v) {
        return !rooted(v) && entries_[v] >= 0 &&
               (offers_[v] >= goals_[v] || loss_and_vertex(v) == least);
      });
      each(fresh, [&](int j) {
        parents_[fresh_[j]] = entries_[fresh_[j]];
        roots_[fresh_[j]] = source_;
      });
    }
  }

  TT_TEAM void offer(int u, int v) {
    const Score score = via(u, v);
    if (score > offers_[v] || (score == offers_[v] && u < entries_[v])) {
      offers_[v] = score;
      entries_[v] = u;
    }
  }

  // The leading bits of a positive float order like the float. Any loss ranks behind a tie.
  TT_TEAM unsigned long long loss_and_vertex(int v) const {
    if (entries_[v] < 0) return ~0ULL;
    if (offers_[v] >= goals_[v]) return 0;
    const double loss = static_cast<double>(goals_[v]) - static_cast<double>(offers_[v]);
    return (bit_cast<unsigned long long>(loss) & ~0xffffffffULL) | (v + 1U);
  }

  Scoring scoring_;
  int n_;
  int source_;
  const Entry* paths_;
  const Entry* edges_;
  const int* choices_;
  long long* parents_;
  Score* goals_;
  Score* offers_;
  int* roots_;    // Where a vertex's predecessors lead.
  int* entries_;  // The rooted vertex that it would move to.
  int* waiting_;
  int* fresh_;  // Those that joined the tree last. Pointer jumping borrows it.
};

}  // namespace tropical
