// The packed kernel's inner loop: folds one slab of terms into a register tile of outputs.
#pragma once

#include "winners.h"

namespace tropical::cpu {
namespace {

// A draft that may overwrite x, and whose sums go to the multipliers.
template <class Terms, class V>
TT_INLINE V last_draft(const Terms& terms, V x, V y) {
  using Operation = typename Terms::Operation;
  if constexpr (kSame<Operation, UserOperation>) {
    return Operation::template apply<V, true>(x, y);
  } else if constexpr (kSame<Operation, Plus> && kIsFloat<typename Terms::Score>) {
    return add_by_multiplier<1>(x, y);
  } else {
    return terms.draft(x, y);
  }
}

template <class Terms, bool WithIndices, class S = typename Terms::Score>
TT_OUTLINE void fold_tile(const Terms terms, const TileWork<S>& work) {
  using Operation = typename Terms::Operation;
  using Chunk = Signed<sizeof(S)>;
  constexpr Size kVectors = kTileRows * kTileVectors;
  const S* const rows = work.rows;
  const S* const panel = work.panel;
  S* const scores = work.scores;
  const Size depth = work.k.count;
  const auto place = [](Size v) TT_INLINE_LAMBDA {
    return place_of(v / kTileVectors, v % kTileVectors * kLanes<S>).result;
  };

  Vector<S> best[kVectors];
  alignas(64) Chunk chunks[kTileSize<S>];
#pragma GCC unroll 32
  for (Size v = 0; v < kVectors; ++v) {
    if constexpr (kSums<Operation>) {
      best[v] = Operation::template zero<Vector<S>>();  // A sum of sums rounds less.
    } else {
      best[v] = load<S>(scores + place(v));
    }
    if constexpr (WithIndices) store(chunks + v * kLanes<S>, broadcast<Chunk>(-1));
    if constexpr (WithIndices && Terms::kQuick) __builtin_prefetch(work.winners + place(v), 1);
  }

  const auto fold_terms = [&](Size k) TT_INLINE_LAMBDA {
#pragma GCC unroll 32
    for (Size v = 0; v < kVectors; ++v) {
      const auto x = broadcast(rows[v / kTileVectors * kLinePitch + k]);
      const auto y = load<S>(panel + k * kTileColumns<S> + v % kTileVectors * kLanes<S>);
      best[v] = Terms::fold(
          (v + 1) % kTileVectors == 0 ? last_draft(terms, x, y) : terms.draft(x, y), best[v]);
    }
  };
  const Size step = WithIndices ? kChunk<S> : depth;
  for (Size start = 0; start < depth; start += step) {
    const Size end = lesser(start + step, depth);
    if constexpr (Terms::kQuick && kIsFloat<S>) {
#pragma GCC unroll 4
      for (Size k = start; k < end; ++k) fold_terms(k);
    } else {
#pragma GCC unroll 1
      for (Size k = start; k < end; ++k) fold_terms(k);
    }
    // Stops the compiler from keeping second copies of the arrays on the stack.
    asm volatile("" : : "r"(chunks) : "memory");
#pragma GCC unroll 32
    for (Size v = 0; v < kVectors; ++v) {
      const Vector<S> earlier = load<S>(scores + place(v));
      const Vector<S> settled = terms.settle(best[v]);
      if constexpr (WithIndices) {
        Chunk* const chunk = chunks + v * kLanes<S>;
        const auto improved = Terms::kQuick ? settled > earlier : beats(settled, earlier);
        store(chunk, improved ? broadcast(static_cast<Chunk>(start)) : load<Chunk>(chunk));
      }
      if constexpr (kSums<Operation>) {
        store(scores + place(v), Terms::fold(settled, earlier));
      } else {
        // An integer from an earlier slab may lie below this one's floor.
        store(scores + place(v), kIsFloat<S> ? settled : larger(settled, earlier));
      }
    }
  }
  if (WithIndices && work.winners != nullptr) find_winners(terms, work, chunks);
}

}  // namespace
}  // namespace tropical::cpu
