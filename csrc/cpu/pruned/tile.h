// What becomes of a tile of outputs after both sweeps. If few stay unsettled, each of those takes
// all its terms and the tile is written. Otherwise it is left to the dense kernel.
#pragma once

#include "../along_k.h"
#include "panel.h"

namespace tropical::cpu::pruned {
namespace {

// By score, and then by the lowest k.
template <class S>
TT_OUTLINE void merge(const Results<S> results, const Results<S> other, Size count) {
  for (Size slot = 0; slot < count; slot += kLanes<S>) {
    const Vector<S> own = load<S>(results.scores + slot);
    const Vector<S> rival = load<S>(other.scores + slot);
    store(results.scores + slot, larger(own, rival));
    if (results.winners == nullptr) continue;
    const auto x = load<int, kLanes<S>>(results.winners + slot);
    const auto y = load<int, kLanes<S>>(other.winners + slot);
    store(results.winners + slot, resize<int>(own == rival)  ? smaller(x, y)
                                  : resize<int>(own > rival) ? x
                                                             : y);
  }
}

template <class Scoring>
class Tile {
  using Bound = pruning::Bound<Scoring>;
  using Operation = typename Scoring::Operation;
  using T = typename Scoring::Entry;
  using S = typename Scoring::Score;
  static constexpr Size kSide = kPanelLines<S>;
  // More than this are quicker in the dense kernel.
  static constexpr Size kMostToComplete = kSide * kSide / 16;
  static_assert(kSide * kSide <= kPatchEntries);

 public:
  // Whether it has written the job's outputs. If not, it has left them and the addend alone.
  static bool finish(const Work& work, const Job& job, const Results<S> results) {
    if constexpr (kIsHalf<T> || Bound::kIntegerSums) {
      for (Size slot = 0; slot < job.block.rows.count * kSide; slot += kLanes<S>) {
        const Vector<S> best = load<S>(results.scores + slot);
        store(results.scores + slot, kIsHalf<T> ? fit<Operation, T, S>(best) : Bound::tidy(best));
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
  static TT_INLINE const S* cuts_of(const Lists& lists, const Job& job, Range lines) {
    return static_cast<const S*>(lists.cuts) + lists.number(job.block.batches.first, lines.first);
  }

  // Sets a bit for each, in a word for each row, and returns their number.
  static TT_INLINE Size find_unsettled(const Work& work, const Job& job, const Results<S> results,
                                       unsigned long long* unsettled) {
    const Bound bound{{job.minimizes}};
    const auto [batches, rows, columns] = job.block;
    const S* const a_cuts = cuts_of(work.lists[0], job, rows);
    alignas(64) S b_cuts[kSide] = {};
    __builtin_memcpy(b_cuts, cuts_of(work.lists[1], job, columns), columns.count * sizeof(S));
    Size count = 0;
    for (Size row = 0; row < rows.count; ++row) {
      const S* const best = results.scores + row * kSide;
      // An addend that lost does not matter. Without indices, any score wins ties as an addend
      // does.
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
    results.scores[slot] = lowest<T>();
    if (job.wants_indices()) results.winners[slot] = 0;
    BestOfLines<Operation, T>(line(0, job.block.rows.first + row),
                              line(1, job.block.columns.first + column), job.product.k,
                              job.minimizes)
        .fold_into(results, slot, 0, job.wants_indices());
  }
};

}  // namespace
}  // namespace tropical::cpu::pruned
