// What a network's steps run in.
#pragma once

#include "reducers/all.h"

namespace tropical::network {

struct ChosenReducer {
  int number;  // Of a semiring, or as in reducers/all.h.
  Dtype dtype;
  UserTerms user;
  Size parameter;
  // For derivatives in n directions, a tensor has 2^n planes: one for each subset of them, with its
  // bits as the number. In sum_times a plane holds that mixed derivative. In log it holds the mean
  // of the product of the assignment's sums over those directions.
  Size planes = 1;
  Size levels = 1;  // With more, counts become the spectra of spectrum.h.
  // For max_plus in int16: every sum of entries from different operands, the zero apart, is smaller
  // in size than 2^13.
  bool is_bounded = false;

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
constexpr bool kHasVariants = sizeof(typename Scoring::Entry) >= 4;

// Calls visit(reducer) for any but log. It may give one with indices where none are wanted.
template <class Visitor>
void visit_step_reducer(const ChosenReducer& chosen, bool with_indices, const Visitor& visit) {
  if (!chosen.has_fast_paths()) {
    return visit_type(NamedReducers{}, chosen.number - kFirstNamedReducer, visit);
  }
  dispatch(chosen.dtype, chosen.number, [&]<class S>(S scoring) {
    if constexpr (kHasVariants<S>) {
      if (!with_indices) return visit(Best<S>{scoring});
    }
    visit(BestWithIndex<S>{scoring});
  });
}

}  // namespace tropical::network
