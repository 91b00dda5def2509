// Finds how many candidates one output would need. See pruning/probe.h.
#pragma once

#include "../terms.h"
#include "line.h"

namespace tropical::cpu::pruned {
namespace {

template <class Scoring, class S>
TT_INLINE S best_term(Scoring scoring, const S* x, const S* y, Size length) {
  using Terms = CarefulTerms<typename Scoring::Operation, typename Scoring::Entry>;
  const Terms terms{scoring.carry()};
  Vector<S> best = broadcast(pruning::Bound<Scoring>::zero());
  for (Size k = 0; k < length; k += kLanes<S>) {
    best = larger(terms.draft(load<S>(x + k), load<S>(y + k)), best);
  }
  return reduce(Terms::settle(best), larger<Vector<S>>);
}

template <class Scoring>
Levels probe_output(const Product& product, const pruning::Ladder& ladder, const void* offsets,
                    int number, char* scratch) {
  using Bound = pruning::Bound<Scoring>;
  using S = typename Scoring::Score;
  const Scoring scoring{minimizes(product)};
  const pruning::ProbedOutput<Scoring> output(product, scoring, number);
  const Size pitch = round_up(product.k, kGroups);
  S* const a = reinterpret_cast<S*>(scratch + sizeof(Buffers::Buffer));
  S* const b = a + pitch;
  read_line(a, output.a, {product.k, product.a.k_stride}, scoring.minimizes, Bound::zero(),
            scratch);
  read_line(b, output.b, {product.k, product.b.k_stride}, scoring.minimizes, Bound::zero(),
            scratch);
  const S best = best_term(scoring, a, b, product.k);

  const auto lowest_level = [&](const S* of_a, const S* of_b) TT_OUTLINE {
    Maxima<S> in_a;
    Maxima<S> in_b;
    if (!in_a.template find<Scoring>(a, of_a, product.k) ||
        !in_b.template find<Scoring>(b, of_b, product.k)) {
      return pruning::kLevels;
    }
    // Starts at the last level, which is all that data that cannot be pruned needs.
    int low = 0;
    int high = pruning::kLevels;
    for (int level = high - 1; low < high; level = (low + high) / 2) {
      const S a_cut = Bound::cut_at(in_a.at_rank(ladder.ranks[level]), of_a != nullptr);
      const S b_cut = Bound::cut_at(in_b.at_rank(ladder.ranks[level]), of_b != nullptr);
      if (Bound{scoring}.settles(best, output.addend, a_cut, b_cut)) {
        high = level;
      } else {
        low = level + 1;
      }
    }
    return high;
  };
  const int plain = lowest_level(nullptr, nullptr);
  const S* const of_a = static_cast<const S*>(offsets);
  return {plain, Bound::kHasOffsets ? lowest_level(of_a, of_a + pitch) : plain};
}

}  // namespace
}  // namespace tropical::cpu::pruned
