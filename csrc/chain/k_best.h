// The k best paths, from the alphas of the best one, in time and memory proportional to k.
//
// A path is traced from its end back, and at each step takes the best state that leads into the
// rest. The next best state there is a detour: it stands for the best path that shares that rest,
// but not the state. The best detour not yet taken is the next path, and brings detours of its own
// at that step and the earlier ones.
#pragma once

#include "chain/viterbi.h"

namespace tropical::chain {

struct Detour {
  Winner<double>
      link;     // The state, and its alpha plus the arc that leads on. -inf if none is left.
  double rest;  // The score of all that follows that arc.

  TT_INLINE bool exists() const { return link.score != lowest<double>(); }
  TT_INLINE double score() const { return link.score + rest; }
};

// A detour, by the path that it leaves and its step.
struct Fork {
  Size path;
  Size step;
};

struct KBest {
  Decoding problem;
  const double* alphas;  // Laid out by Sequences::row.
  Detour* detours;       // Like the paths.
  Fork* heaps;           // For each sequence k: the best detour from each path found so far.

  template <class Team>
  class Search;

  template <class Team>
  TT_INLINE void operator()(Team team, Size sequence) const {
    Search<Team>(*this, team, sequence).run();
  }
};

// The whole team searches for each state. Its first member keeps the books.
template <class Team>
class KBest::Search {
 public:
  TT_INLINE Search(const KBest& all, Team team, Size sequence)
      : problem_(all.problem),
        alphas_(all.alphas),
        team_(team),
        sequence_(sequence),
        family_(problem_.family(sequence)),
        length_(problem_.length(sequence)),
        paths_(problem_.paths + sequence * problem_.k * problem_.steps),
        detours_(all.detours + sequence * problem_.k * problem_.steps),
        heap_(all.heaps + sequence * problem_.k) {}

  TT_INLINE void run() {
    Fork fork{0, length_ - 1};
    Detour next{length_ == 0 ? none() : link_after(nullptr, fork.step, 0), 0};
    double score = next.score();
    for (Size rank = 0; rank < problem_.k; ++rank) {
      // Sums in different orders could leave two scores out of order by a rounding.
      score = !next.exists() ? lowest<double>() : beats(next.score(), score) ? score : next.score();
      const Size used = problem_.conclude(sequence_ * problem_.k + rank, length_, score, leads());
      Size* const path = paths_ + rank * problem_.steps;
      for (Size step = (used == 0 ? 0 : fork.step + 1) + team_.rank(); step < problem_.steps;
           step += team_.size()) {
        path[step] = step < used ? state_of(fork.path, step) : kNoWinner;
      }
      team_.wait();
      if (used == 0) continue;
      trace(rank, fork.step, next);
      const bool goes_on = leads() && update_heap(rank, fork);
      team_.wait();
      next.link = none();
      if (team_.any(goes_on)) {
        fork = heap_[0];
        next = detour_at(fork);
      }
      team_.wait();
    }
  }

 private:
  static TT_INLINE Winner<double> none() { return {lowest<double>(), 0}; }
  TT_INLINE bool leads() const { return team_.rank() == 0; }
  TT_INLINE Size state_of(Size path, Size step) const {
    return paths_[path * problem_.steps + step];
  }
  TT_INLINE Detour& detour_at(Fork fork) const {
    return detours_[fork.path * problem_.steps + fork.step];
  }

  TT_INLINE double arc_score(Size step, int from, int to) const {
    const Transitions& all = problem_.transitions;
    return step == length_ - 1 ? problem_.final.at(sequence_, 0, from)
                               : all.score(all.matrix(family_, step + 1), from, to);
  }

  // The best state at a step that leads to `to`, of those that rank after `taken`, if any is given.
  TT_INLINE Winner<double> link_after(const Winner<double>* taken, Size step, int to) const {
    const Transitions& all = problem_.transitions;
    const double* const alphas = alphas_ + problem_.row(sequence_, step);
    const bool is_last = step == length_ - 1;
    const Arcs arcs = all.into(to);
    const int count = is_last ? all.states : arcs.count;
    Winner<double> best = best_of(team_, count, [&](int k) TT_VISITOR {
      const int from = is_last ? k : arcs[k].from;
      const double score =
          alphas[from] + (is_last ? problem_.final.at(sequence_, 0, from)
                                  : all.scores[all.matrix(family_, step + 1) + arcs[k].entry]);
      const bool is_left =
          taken == nullptr || (from != taken->k && better_of(*taken, {score, from}).k == taken->k);
      return is_left ? score : lowest<double>();
    });
    if (!is_last && count > 0) best.k = arcs[best.k].from;
    return best;
  }

  // Fills a path from the step of its detour back. The later steps have no detours of their own.
  TT_INLINE void trace(Size rank, Size first, Detour taken) const {
    int to = first == length_ - 1 ? 0 : static_cast<int>(state_of(rank, first + 1));
    for (Size step = first + 1 + team_.rank(); step < length_; step += team_.size()) {
      detour_at({rank, step}).link = none();
    }
    for (Size step = first;; --step) {
      const Detour other{link_after(&taken.link, step, to), taken.rest};
      const int state = taken.link.k;
      if (leads()) {
        paths_[rank * problem_.steps + step] = state;
        detour_at({rank, step}) = other;
      }
      if (step == 0) break;
      taken.rest += arc_score(step, state, to) + problem_.emissions.at(sequence_, step, state);
      to = state;
      taken.link = link_after(nullptr, step - 1, to);
    }
    team_.wait();
  }

  // Of equal scores, the path with the lower last state goes first, and so on back. Two detours
  // always part before either of them ends.
  TT_INLINE bool precedes(Fork x, Fork y) const {
    const double own = detour_at(x).score();
    const double other = detour_at(y).score();
    if (beats(own, other) || beats(other, own)) return beats(own, other);
    const Size end = max(x.step, y.step);
    for (Size step = x.path == y.path ? end : length_ - 1; step >= end; --step) {
      const Size first = step == x.step ? detour_at(x).link.k : state_of(x.path, step);
      const Size second = step == y.step ? detour_at(y).link.k : state_of(y.path, step);
      if (first != second) return first < second;
    }
    return false;
  }

  // Returns whether any detour is left.
  TT_INLINE bool update_heap(Size rank, Fork taken) {
    if (rank > 0) {
      pop();
      detour_at(taken).link = none();
      push_best_of(taken.path);
    }
    push_best_of(rank);
    return heap_size_ > 0;
  }

  TT_INLINE void push_best_of(Size path) {
    Fork best{path, -1};
    for (Size step = 0; step < length_; ++step) {
      const Fork fork{path, step};
      if (detour_at(fork).exists() && (best.step < 0 || precedes(fork, best))) best = fork;
    }
    if (best.step < 0) return;
    Size at = heap_size_++;
    for (; at > 0 && precedes(best, heap_[(at - 1) / 2]); at = (at - 1) / 2) {
      heap_[at] = heap_[(at - 1) / 2];
    }
    heap_[at] = best;
  }

  TT_INLINE void pop() {
    const Fork last = heap_[--heap_size_];
    Size at = 0;
    for (Size child = 1; child < heap_size_; at = child, child = 2 * child + 1) {
      if (child + 1 < heap_size_ && precedes(heap_[child + 1], heap_[child])) ++child;
      if (!precedes(heap_[child], last)) break;
      heap_[at] = heap_[child];
    }
    heap_[at] = last;
  }

  const Decoding& problem_;
  const double* alphas_;
  Team team_;
  Size sequence_;
  Size family_;
  Size length_;
  Size* paths_;
  Detour* detours_;
  Fork* heap_;
  Size heap_size_ = 0;
};

}  // namespace tropical::chain
