// One source's distances and routes in a graph of compressed rows, on either device.
//
// A distance is the least sum along a path, added from the source on in float64 or int64. Rounding
// is monotone, so every method finds the same one. The tree then follows from the distances alone.
#pragma once

#include "paths/sources.h"
#include "paths/team.h"

namespace tropical {

// A distance or an index as an unsigned number of the same order, for an atomic minimum.
using Key = unsigned long long;
constexpr Key kNoIndex = ~0ULL;  // It is -1 in the results.

template <class T>
struct Lengths {
  using Sum = conditional_t<kIsFloat<T>, double, Size>;
  static constexpr Key kSign = 1ULL << 63;

  static TT_INLINE Key key(Sum sum) {
    const auto bits = bit_cast<Key>(sum);
    return kIsFloat<T> && bits >= kSign ? ~bits : bits ^ kSign;
  }
  static TT_INLINE Sum sum(Key key) {
    return bit_cast<Sum>(kIsFloat<T> && key < kSign ? ~key : key ^ kSign);
  }
  static TT_INLINE Key unreached() { return key(highest<Sum>()); }

  // Saturates at both ends. `distance` is that of a vertex which has been reached.
  static TT_INLINE Key extended(Sum distance, T weight, bool rounds_up) {
    if (weight == highest<T>()) return unreached();
    if constexpr (kIsFloat<T>) {
      const double total = distance + weight;
      if (!rounds_up) return key(total);
      return key(total * (total < 0 ? 1 - 0x1p-52 : 1 + 0x1p-52));
    } else {
      if (weight > 0 && distance > highest<Sum>() - weight) return unreached();
      if (weight < 0 && distance < lowest<Sum>() - weight) return key(lowest<Sum>());
      return key(distance + weight);
    }
  }
};

// Checks every `step`th offset, edge and source, from `first` on. The threads' findings add up.
template <class T>
TT_INLINE Findings inspect(const SourceSearch& search, Size first, Size step) {
  const Size rows = search.trees.graphs * search.trees.n;
  const Size edges = search.trees.edges;
  const auto is_vertex = [&](Size v) { return v >= 0 && v < search.trees.n; };
  const auto falls = [&](Size e) { return e > 0 && search.columns[e] <= search.columns[e - 1]; };
  Findings found{};
  if (search.row_offsets[0] != 0 || search.row_offsets[rows] != edges) {
    found.flags |= Findings::kMalformed;
  }
  for (Size row = first; row < rows; row += step) {
    const Size begin = search.row_offsets[row];
    const Size end = search.row_offsets[row + 1];
    if (begin < 0 || end < begin || end > edges) {
      found.flags |= Findings::kMalformed;
    } else if (begin < end) {
      found.unsorted -= falls(begin) ? 1 : 0;  // The next loop counts it, but a row begins there.
    }
  }
  for (Size e = first; e < edges; e += step) {
    found.unsorted += falls(e) ? 1 : 0;
    if (!is_vertex(search.columns[e])) found.flags |= Findings::kMalformed;
    const T weight = static_cast<const T*>(search.weights)[e];
    if (weight >= 0) continue;
    found.flags |= weight < 0 ? Findings::kNegative : Findings::kNan;
    if (kIsFloat<T> && weight == lowest<T>()) found.flags |= Findings::kMinusInfinity;
  }
  for (Size tree = first; tree < search.trees.count(); tree += step) {
    if (!is_vertex(search.sources[tree])) found.flags |= Findings::kBadSource;
  }
  return found;
}

// Every member of the team holds its own copy, and takes the same steps. Between two barriers an
// array is either read or changed, and no result depends on the order of a list.
template <class T, class Team>
struct SourceTree {
  using Length = Lengths<T>;

  // The search must have passed `inspect`. `lanes` threads share a vertex's edges, or more if there
  // are some to spare. It is a power of two that divides the team's size.
  TT_TEAM SourceTree(const SourceSearch& job, Size tree, void* scratch, int least_lanes = 1)
      : search(job),
        number(tree),
        n(job.trees.n),
        source(static_cast<int>(job.sources[tree])),
        lanes(least_lanes),
        offsets(job.row_offsets + tree / job.trees.sources * n),
        parents(reinterpret_cast<Key*>(job.trees.predecessors + tree * n)),
        last_edges(reinterpret_cast<Key*>(job.trees.last_edges + tree * n)),
        distances(static_cast<Key*>(scratch)),
        offers(distances + n),
        roots(reinterpret_cast<int*>(offers + n)),
        frontier(roots + n),
        next(frontier + n),
        counter(reinterpret_cast<unsigned*>(next + n)) {}

  template <class Body>
  static TT_TEAM void each(int count, const Body& body) {
    for (int i = Team::rank(); i < count; i += Team::size()) body(i);
  }

  // Calls body(u, v, edge, offer) for the edges that leave the listed vertices, or without a list
  // all that have been reached. The offer is the length of the route to v through that edge.
  template <class Body>
  TT_TEAM void each_edge(const int* list, int count, const Body& body) const {
    int width = Team::size() == 1 ? 1 : lanes;
    while (Size{count} * width * 2 <= Team::size() && Team::size() % (width * 2) == 0) width *= 2;
    for (int i = Team::rank() / width; i < count; i += Team::size() / width) {
      const int u = list == nullptr ? i : list[i];
      if (distances[u] != Length::unreached()) leave(u, Team::rank() % width, width, body);
    }
  }

  template <class Body>
  TT_TEAM void leave(int u, int first, int step, const Body& body) const {
    const auto distance = Length::sum(distances[u]);
    const Size end = offsets[u + 1];
    for (Size e = offsets[u] + first; e < end; e += step) {
      body(u, static_cast<int>(search.columns[e]), e,
           Length::extended(distance, weight(e), search.rounds_up));
    }
  }

  TT_TEAM T weight(Size e) const { return static_cast<const T*>(search.weights)[e]; }
  TT_TEAM void orphan(int v) const { parents[v] = last_edges[v] = kNoIndex; }

  // Tells if it is the first. Edges are sorted by tail, so the lowest leaves the lowest vertex.
  TT_TEAM bool propose(int u, int v, Size e) const {
    Team::lower(last_edges[v], static_cast<Key>(e));
    return Team::lower(parents[v], static_cast<Key>(u)) == kNoIndex;
  }

  // The counter only rises, and wraps around, so it needs no barrier to be reset.
  TT_TEAM void append(int v) const { next[Team::add(*counter, 1U) - counted] = v; }

  // How many have been appended. Another barrier must come before the next is.
  TT_TEAM int tally() {
    Team::wait();
    const unsigned before = counted;
    counted = *counter;
    return static_cast<int>(counted - before);
  }

  TT_TEAM bool any(bool mine) {
    if (mine) Team::add(*counter, 1U);
    const bool found = tally() > 0;
    Team::wait();
    return found;
  }

  // What has been appended becomes the frontier.
  TT_TEAM void advance() {
    int* const spent = frontier;
    frontier = next;
    next = spent;
    Team::wait();
  }

  TT_TEAM void start() const {
    each(n, [&](int v) {
      distances[v] = offers[v] = v == source ? Length::key(0) : Length::unreached();
      orphan(v);
    });
    if (Team::rank() == 0) {
      frontier[0] = source;
      *counter = 0;
    }
    Team::wait();
  }

  // Follows the parents by pointer jumping, and tells whether they have a cycle. Overwrites `next`.
  TT_TEAM bool find_roots() {
    each(n, [&](int v) { roots[v] = parents[v] == kNoIndex ? v : static_cast<int>(parents[v]); });
    Team::wait();
    bool moved = true;
    for (Size steps = 1; moved && steps < n; steps *= 4) {
      each(n, [&](int v) { next[v] = roots[roots[v]]; });
      Team::wait();
      moved = false;
      each(n, [&](int v) { moved |= (roots[v] = next[next[v]]) != next[v]; });
      moved = any(moved);
    }
    bool loops = false;
    each(n, [&](int v) { loops |= parents[roots[v]] != kNoIndex; });
    return any(loops);
  }

  // Bellman-Ford, in which only the vertices that the last round improved make offers. Returns
  // false if it meets a negative cycle, which the parents then hold.
  //
  // Any cycle of parents is negative, and there is one in every round from the nth on. Looking in
  // ever rarer rounds costs little, and mostly ends the search long before that.
  TT_TEAM bool relax(bool has_negative) {
    constexpr Size kFirstLook = 16;
    for (Size round = 1, count = 1; count > 0; ++round) {
      const auto active = static_cast<int>(count);
      each_edge(frontier, active, [&](int /*u*/, int v, Size /*e*/, Key offer) {
        if (offer >= distances[v] || Team::lower(offers[v], offer) != distances[v]) return;
        append(v);
        if (has_negative) orphan(v);
      });
      count = tally();
      if (has_negative) {
        each_edge(frontier, active, [&](int u, int v, Size e, Key offer) {
          if (offer == offers[v] && offer < distances[v]) propose(u, v, e);
        });
        Team::wait();
      }
      each(static_cast<int>(count), [&](int i) { distances[next[i]] = offers[next[i]]; });
      advance();
      const bool looks = count == 0 || (round >= kFirstLook && (round & (round - 1)) == 0);
      if (has_negative && looks && find_roots()) return false;
    }
    if (has_negative) {
      each(n, [&](int v) { orphan(v); });
      Team::wait();
    }
    return true;
  }

  TT_TEAM bool is_tight(int u, int v, Key offer) const {
    return offer == distances[v] && offer != Length::unreached() && v != u && v != source;
  }

  // Each vertex takes the lowest edge that ends a shortest path to it.
  TT_TEAM void choose_parents() {
    bool may_loop = false;
    each_edge(nullptr, n, [&](int u, int v, Size e, Key offer) {
      if (offer != distances[v]) return;
      if (offer == Length::unreached() && weight(e) != highest<T>()) report_overflow();
      if (!is_tight(u, v, offer)) return;
      propose(u, v, e);
      may_loop |= distances[u] >= distances[v];
    });
    if (any(may_loop) && find_roots()) regrow();
  }

  // Edges that cost nothing have made cycles. The vertices whose parents do not lead to the source
  // choose again, breadth first from those whose parents do.
  TT_TEAM void regrow() {
    each(n, [&](int v) { roots[v] == source ? append(v) : orphan(v); });
    for (int count = tally(); count > 0; count = tally()) {
      each(count, [&](int i) { roots[next[i]] = source; });
      advance();
      each_edge(frontier, count, [&](int u, int v, Size e, Key offer) {
        if (roots[v] != source && is_tight(u, v, offer) && propose(u, v, e)) append(v);
      });
    }
  }

  TT_TEAM void report_overflow() const { Team::raise(search.findings->overflowed, 1); }

  TT_TEAM void finish(bool has_distances) {
    if (has_distances) {
      choose_parents();
      T* const results = static_cast<T*>(search.distances) + number * n;
      each(n, [&](int v) {
        const auto distance = Length::sum(distances[v]);
        if (distance == lowest<typename Length::Sum>()) report_overflow();
        results[v] = static_cast<T>(distance);
      });
    } else if (Team::rank() == 0) {
      Team::raise(search.findings->cycle, search.trees.count() - number);
    }
    Team::wait();
  }

  const SourceSearch& search;
  Size number;
  int n;
  int source;
  int lanes;
  const Size* offsets;
  Key* parents;
  Key* last_edges;
  Key* distances;
  Key* offers;  // The distances after this round.
  int* roots;   // Where a vertex's parents lead.
  int* frontier;
  int* next;
  unsigned* counter;
  unsigned counted = 0;
};

}  // namespace tropical
