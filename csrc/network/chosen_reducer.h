// What a network's steps run in.
#pragma once

#include "reducers/all.h"

namespace tropical::network {

constexpr int kBound = 1 << 13;

// max_plus in int16, where every sum of entries from different operands, the zero apart, is smaller
// in size than kBound. No term need then saturate, and a result below that is the zero.
struct BoundedScoring : Scoring<Plus, short> {
  static TT_INLINE int to_score(short entry) { return entry; }
  static TT_INLINE int term(int x, int y) { return x + y; }
  static TT_INLINE short from_score(int score) {
    return static_cast<short>(score < -kBound ? lowest<short>() : score);
  }
};

struct ChosenReducer {
  int number;  // Of a semiring, or as in reducers/all.h.
  Dtype dtype;
  UserTerms user;
  Size parameter;
  // For derivatives in n directions, a tensor has 2^n planes: one for each subset of them, with its
  // bits as the number. In sum_times a plane holds that mixed derivative. In log it holds the mean
  // of the product of the assignment's sums over those directions.
  Size planes = 1;
  Size levels = 1;          // With more, counts become the spectra of spectrum.h.
  bool is_bounded = false;  // Whether BoundedScoring holds.

  // Whether the product's kernels and the narrow steps take it. All else runs on contract/.
  TT_INLINE bool has_fast_paths() const { return number < kLog; }

  // For a Scoring's reducer, or one of the NamedReducers.
  template <class Reducer>
  TT_INLINE Reducer as() const {
    if constexpr (requires(Reducer reducer) { reducer.scoring; }) {
      Reducer reducer{};
      reducer.scoring.minimizes = minimizes(number);
      return reducer;
    } else {
      return with_parameter<Reducer>(parameter);
    }
  }
};

// Networks seldom run in the narrower dtypes, so one kernel for each keeps the build short.
template <class Scoring>
constexpr bool kHasVariants =
    sizeof(typename Scoring::Entry) >= 4 || is_same_v<Scoring, BoundedScoring>;

template <class Visitor>
void visit_step_scoring(Dtype dtype, int semiring, bool is_bounded, const Visitor& visit) {
  is_bounded ? visit(BoundedScoring{}) : dispatch(dtype, semiring, visit);
}

// Calls visit(reducer) for any but log. It may give one with indices where none are wanted.
template <class Visitor>
void visit_step_reducer(const ChosenReducer& chosen, bool with_indices, const Visitor& visit) {
  if (!chosen.has_fast_paths()) {
    return visit_type(NamedReducers{}, chosen.number - kFirstNamedReducer, visit);
  }
  visit_step_scoring(chosen.dtype, chosen.number, chosen.is_bounded, [&]<class S>(S scoring) {
    if constexpr (kHasVariants<S>) {
      if (!with_indices) return visit(Best<S>{scoring});
    }
    visit(BestWithIndex<S>{scoring});
  });
}

}  // namespace tropical::network
