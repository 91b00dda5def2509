// Reduces results whose terms form a box: a grid that has the same strides for every result, but
// its own corner and sizes. A window that the border clips is one.
//
// The Boxes of a job have:
//   results           how many there are
//   steps[axis]       the strides, as a Place, with the innermost axis first
//   longest[axis]     the most terms along that axis
//   box(result)
//   kName             their name in a user's kernel
//   kIsAlongTerms     whether memory runs along a result's terms, and not from result to result
#pragma once

#include "reducers/best_with_index.h"
#include "structured/arrays.h"

namespace tropical::structured {

constexpr int kBoxRank = 4;

struct Box {
  Place corner;
  Size counts[kBoxRank];

  TT_INLINE Size first_k() const {
    const bool has_terms = counts[0] > 0 && counts[1] > 0 && counts[2] > 0 && counts[3] > 0;
    return has_terms ? corner[kIndex] : kNoWinner;
  }
};

// A box is shared among 2^bits[axis] members along each axis, which take its terms in turn.
struct Shares {
  int bits[kBoxRank];
};

template <class Reduction>
TT_INLINE typename Reduction::State reduce_box(const Reduction& reduction, const Box& box,
                                               const Place (&steps)[kBoxRank], Shares shares = {},
                                               int member = 0) {
  auto state = reduction.reducer.empty();
  const auto own = reduction.own(box.corner);
  int firsts[kBoxRank];
  TT_UNROLL
  for (int axis = 0; axis < kBoxRank; member >>= shares.bits[axis++]) {
    firsts[axis] = member & ((1 << shares.bits[axis]) - 1);
  }
  const auto along = [&](int axis, const Place& start, const auto& visit) {
    TT_KEEP_ROLLED
    for (Size i = firsts[axis]; i < box.counts[axis]; i += 1 << shares.bits[axis]) {
      visit(start.moved(steps[axis], i));
    }
  };
  unsigned terms = 0;
  const auto add = [&](const Place& at) {
    reduction.add(state, own, reduction.left(at), reduction.right(at));
    if (++terms % kTermsBetweenSettling == 0) settle(reduction.reducer, state);
  };
  along(3, box.corner, [&](const Place& solid) {
    along(2, solid, [&](const Place& plane) {
      along(1, plane, [&](const Place& line) { along(0, line, add); });
    });
  });
  return state;
}

template <class Boxes>
TT_INLINE double most_terms(const Boxes& boxes) {
  double terms = 1;
  for (const Size count : boxes.longest) terms *= real(count);
  return terms;
}

}  // namespace tropical::structured
