// The pruned product's kernels: packing a panel, sweeping it with candidates, and finishing a tile.
#pragma once

#include "matmul/cpu/along_k.h"
#include "matmul/cpu/pruned/work.h"
#include "matmul/cpu/results.h"

namespace tropical::cpu::pruned {
namespace {

template <class S>
constexpr Size kPanelLines = kPanelVectors * kLanes<S>;

// Copies a slab of some lines into scores that lie one k after another. Of integers it returns the
// lowest.
template <class T, class S>
TT_OUTLINE S pack_panel(S* panel, const Operand& operand, Size batch, Range lines, Range k,
                        bool minimizes) {
  constexpr Size kAhead = 12;
  constexpr Size kSide = kPanelLines<S>;
  T* source = operand.matrix<T>(batch) + operand.offset(lines.first, k.first);
  Size pitch = operand.k_stride;
  if (operand.line_stride != 1 || lines.count < kSide) {
    // The entries of each k go to the start of their place in the panel, and are widened there.
    if (lines.count < kSide) __builtin_memset(panel, 0, k.count * kSide * sizeof(S));
    pitch = kSide * sizeof(S) / sizeof(T);
    gather_patch(source, {{lines.count, operand.line_stride}, {k.count, operand.k_stride}}, panel,
                 pitch);
    if (kIsFloat<T> && is_same_v<T, S> && !minimizes) return 0;
    source = reinterpret_cast<T*>(panel);
  }
  const Entries<T> entries(minimizes);
  Vector<S> least{};
  for (Size i = 0; i < k.count; ++i) {
    // From the last vector down, so that widening overwrites only what has been read.
#pragma GCC unroll 4
    for (Size lane = kSide - kLanes<S>; lane >= 0; lane -= kLanes<S>) {
      const T* const own = source + i * pitch + lane;
      __builtin_prefetch(ahead_of(own, kAhead * pitch * Size{sizeof(T)}), 0, 2);
      const Vector<S> scores = entries.read(own);
      store(panel + i * kSide + lane, scores);
      least = kIsFloat<T> ? least : smaller(scores, least);
    }
  }
  return reduce(least, smaller<Vector<S>>);
}

template <class S>
struct Sweep {
  const S* panel;
  S least;  // From pack_panel.
  Range k;
  const Candidate<S>** cursors;  // Where each line's list has got to.
  Size lines;
  Size list_pitch;
  Results<S> results;  // A run for each line.
  S zero;
};

// The inner loop: the terms of some lines' candidates with the lines of a panel. Each term needs a
// load of its own from L2, which hides the cost of tracking its index. Floats are rounded to T.
template <class Operation, class T, bool WithIndices, class S>
void sweep(const Sweep<S>& work, Prefetcher prefetcher) {
  constexpr Size kSide = kPanelLines<S>;
  const auto [panel, least, k, cursors, lines, list_pitch, results, zero] = work;
  prefetcher.spread_over(lines);
  for (Size line = 0; line < lines; ++line) {
    prefetcher.step();
    Vector<S> best[kPanelVectors];
    Mask<S> winners[kPanelVectors];
#pragma GCC unroll 4
    for (Size v = 0; v < kPanelVectors; ++v) {
      const Size slot = line * kSide + v * kLanes<S>;
      best[v] = k.first == 0 ? broadcast(zero) : load<S>(results.scores + slot);
      winners[v] = k.first == 0 || !WithIndices
                       ? Mask<S>{}
                       : resize<Signed<sizeof(S)>>(load<int, kLanes<S>>(results.winners + slot));
    }
    const Candidate<S>* candidate = cursors[line];
    for (; candidate->k < k.first + k.count; ++candidate) {
      __builtin_prefetch(ahead_of(candidate, 2 * list_pitch * Size{sizeof *candidate}));
      const S* const others = panel + (candidate->k - k.first) * kSide;
      const Vector<S> own = broadcast(candidate->score);
      const Mask<S> position = broadcast(candidate->k);
      const auto take = [&](const auto& term_of) TT_INLINE_LAMBDA {
#pragma GCC unroll 4
        for (Size v = 0; v < kPanelVectors; ++v) {
          const Vector<S> other = load<S>(others + v * kLanes<S>);
          const Vector<S> term =
              term_of(other, fit<Operation, T, S>(apply<Operation, S>(own, other)));
          if constexpr (WithIndices) winners[v] = term > best[v] ? position : winners[v];
          best[v] = larger(term, best[v]);
        }
      };
      if constexpr (is_same_v<Operation, Plus> && !kIsFloat<S>) {
        if (const S absorbed = pruning::highest_absorbed(candidate->score, work.zero);
            absorbed >= least) {
          take([&](Vector<S> other, Vector<S> sum)
                   TT_INLINE_LAMBDA { return other > absorbed ? sum : broadcast(work.zero); });
          continue;
        }
      }
      take([](Vector<S> /*other*/, Vector<S> term) TT_INLINE_LAMBDA { return term; });
    }
    cursors[line] = candidate;
#pragma GCC unroll 4
    for (Size v = 0; v < kPanelVectors; ++v) {
      const Size slot = line * kSide + v * kLanes<S>;
      store(results.scores + slot, best[v]);
      if constexpr (WithIndices) store(results.winners + slot, resize<int>(winners[v]));
    }
  }
}

// Keeps the higher score, and of equal ones the lower k.
template <class S>
TT_OUTLINE void merge(const Results<S> results, const Results<S> other, Size count) {
  for (Size slot = 0; slot < count; slot += kLanes<S>) {
    const Vector<S> own = load<S>(results.scores + slot);
    const Vector<S> rival = load<S>(other.scores + slot);
    store(results.scores + slot, larger(own, rival));
    if (results.winners == nullptr || other.winners == nullptr) continue;
    const auto x = load<int, kLanes<S>>(results.winners + slot);
    const auto y = load<int, kLanes<S>>(other.winners + slot);
    store(results.winners + slot, resize<int>(own == rival)  ? smaller(x, y)
                                  : resize<int>(own > rival) ? x
                                                             : y);
  }
}

// A tile of outputs after both sweeps. If the bound leaves few unsettled, each of those is computed
// from all its terms and the tile is written. Otherwise it is left to the dense kernel.
template <class Scoring>
class Tile {
  using Bound = pruning::Bound<Scoring>;
  using Operation = typename Scoring::Operation;
  using T = typename Scoring::Entry;
  using S = typename Scoring::Score;
  using Cut = pruning::Cut<S>;
  static constexpr Size kSide = kPanelLines<S>;
  // More than this are quicker in the dense kernel.
  static constexpr Size kMostToComplete = kSide * kSide / 16;
  static_assert(kSide * kSide <= kPatchEntries);

 public:
  // Whether it has written the job's outputs. If not, it has left them and the addend alone.
  static bool finish(const Work& work, const Job& job, const Results<S> results) {
    if constexpr (kIsHalf<T>) {
      for (Size slot = 0; slot < job.block.rows.count * kSide; slot += kLanes<S>) {
        store(results.scores + slot, fit<Operation, T, S>(load<S>(results.scores + slot)));
      }
    }
    const bool has_addend = job.product.addend.data != nullptr;
    if (has_addend) join_addend<T>(job, results);
    unsigned long long unsettled[kSide];
    const Size count = find_unsettled(work, job, results, unsettled);
    if (count > kMostToComplete) return false;
    for (Size row = 0; count > 0 && row < job.block.rows.count; ++row) {
      for (auto rest = unsettled[row]; rest != 0; rest &= rest - 1) {
        complete(work, job, results, row, __builtin_ctzll(rest));
      }
    }
    if (has_addend && count > 0) join_addend<T>(job, results);
    write_results<T>(job, results);
    return true;
  }

 private:
  static TT_INLINE const Cut* cuts_of(const Lists& lists, const Job& job, Range lines) {
    return static_cast<const Cut*>(lists.cuts) + lists.number(job.block.batches.first, lines.first);
  }

  // Sets a bit for each unsettled output, in a word for each row, and returns their number.
  static TT_INLINE Size find_unsettled(const Work& work, const Job& job, const Results<S> results,
                                       unsigned long long* unsettled) {
    const Bound bound{{job.minimizes}};
    const auto [batches, rows, columns] = job.block;
    const Cut* const a_cuts = cuts_of(work.lists[0], job, rows);
    alignas(64) S b_cuts[kSide] = {};
    const Cut* const of_columns = cuts_of(work.lists[1], job, columns);
    for (Size i = 0; i < columns.count; ++i) b_cuts[i] = of_columns[i].all;
    Size count = 0;
    for (Size row = 0; row < rows.count; ++row) {
      const S* const best = results.scores + row * kSide;
      // An addend that has won also wins ties. Without indices, so does any score.
      alignas(64) S addends[kSide];
#pragma GCC unroll 1
      for (Size i = 0; i < kSide; i += kLanes<S>) {
        Mask<S> wins_ties = ~Mask<S>{};
        if (results.winners != nullptr) {
          const auto winners = load<int, kLanes<S>>(results.winners + row * kSide + i);
          wins_ties = resize<Signed<sizeof(S)>>(winners) == int{kAddendWon};
        }
        store(addends + i, wins_ties ? load<S>(best + i) : broadcast(Bound::zero()));
      }
      // The compiler vectorizes this.
      alignas(64) Signed<sizeof(S)> fails[kSide];
#pragma GCC unroll 1
      for (Size i = 0; i < kSide; ++i) {
        fails[i] = bound.settles(best[i], addends[i], a_cuts[row], b_cuts[i]) ? 0 : -1;
      }
      unsigned long long word = 0;
      for (Size i = 0; i < kSide; i += kLanes<S>) {
        word |= bits(load<Signed<sizeof(S)>>(fails + i)) << i;
      }
      unsettled[row] = word & ~0ULL >> (64 - columns.count);
      if (unsettled[row] != 0) count += __builtin_popcountll(unsettled[row]);
    }
    return count;
  }

  static TT_INLINE void complete(const Work& work, const Job& job, const Results<S> results,
                                 Size row, Size column) {
    const auto line = [&](int side, Size number) TT_INLINE_LAMBDA {
      return view_lines<T>(work.lists[side].lines, job.block.batches.first, {number, 1},
                           {0, job.product.k}, job.buffers.staged[side])
          .data;
    };
    const Size slot = row * kSide + column;
    Winner<S, Signed<sizeof(S)>> best{lowest<T>(), 0};
    LineTerms<BestWithIndex, Operation, T>(line(0, job.block.rows.first + row),
                                           line(1, job.block.columns.first + column), job.product.k,
                                           job.minimizes)
        .add_to(best, 0);
    results.scores[slot] = best.score;
    if (job.wants_indices()) results.winners[slot] = static_cast<int>(best.k);
  }
};

}  // namespace
}  // namespace tropical::cpu::pruned
