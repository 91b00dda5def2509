// What the generic kernels take: an index space of terms, and a reduction over it.
//
// A reduction is a reducer with the arrays that it reads and writes. Each term has a left and a
// right side, and may also depend on a value that belongs to its result, `Own`. ProductReduction
// shows the members, and ReductionDefaults supplies the optional ones.
#pragma once

#include "core/index_space.h"
#include "reducers/reducer.h"

namespace tropical {

// The arrays, as positions in Offsets. A reduction's kernels carry only the first kArrays of them.
enum Array : unsigned char {
  kA,
  kB,
  kOutput,  // The values, and all else that has an entry for each output.
  kC,
  kX,  // What has an entry for each of a's: its weights, or its gradient.
  kY,  // Likewise for b.
  kShiftOfA,
  kShiftOfB,
  kScratch,
  kAllArrays,
};

namespace contract {

// The left side of a term lacks the columns, its right side the rows, and a result the terms.
enum Group : unsigned char { kBatches, kRows, kColumns, kTerms, kGroups };

// An index space whose axes lie group by group. The size of a kernel's arguments limits its rank.
template <int Arrays>
struct Space : IndexSpace<Arrays, 36, Divisor> {
  Size counts[kGroups];
  int starts[kGroups + 1];

  TT_INLINE int rank_of(Group group) const { return starts[group + 1] - starts[group]; }
  TT_INLINE Size results() const { return counts[kBatches] * counts[kRows] * counts[kColumns]; }

  TT_INLINE Offsets<Arrays> locate(Group group, Size point, Offsets<Arrays> at = {}) const {
    return tropical::locate(this->axes + starts[group], rank_of(group), point, at);
  }
};

struct ReductionDefaults {
  using Own = int;

  static TT_INLINE Own own(const auto& /*at*/) { return 0; }

  // Kernels may skip the work that these decline.
  static TT_INLINE bool has_work() { return true; }
  static TT_INLINE bool wants_result(const auto& /*at*/) { return true; }
  static TT_INLINE bool wants_terms_of(const auto& /*left*/) { return true; }

  template <class... StateOwnLeftRight>
  static TT_INLINE bool wants_term(const StateOwnLeftRight&... /*term*/) {
    return true;
  }
};

// Reduces the terms of a and b.
template <class R>
struct ProductReduction : ReductionDefaults {
  using Reducer = R;
  using Entry = typename R::Entry;
  using State = typename R::State;
  using Left = typename R::Value;
  using Right = Left;
  static constexpr int kArrays = kOutput + 1;

  R reducer;
  const Entry* a;
  const Entry* b;  // If null, the semiring's one.
  Entry* values;
  bool accumulates;  // Whether it adds to the values. That needs the reducer's include().

  TT_INLINE Left left(const auto& at) const { return reducer.read(a[at[kA]]); }
  TT_INLINE Right right(const auto& at) const { return b ? reducer.read(b[at[kB]]) : R::one(); }

  // It has no branches, so that the CPU's loop vectorizes.
  TT_INLINE void add(State& state, Own /*own*/, const Left& x, const Right& y) const {
    reducer.add(state, x, y, 0);
  }

  TT_INLINE void store(const auto& at, State state) const {
    if constexpr (kIncludes<R>) {
      if (accumulates) reducer.include(state, reducer.read(values[at[kOutput]]));
    }
    values[at[kOutput]] = reducer.store(state);
  }
};

// The body of a copy may decline its work too.
template <class Body>
TT_INLINE bool has_work(const Body& body) {
  if constexpr (requires { body.has_work(); }) return body.has_work();
  return true;
}

template <class Reduction>
TT_INLINE auto state_of_term(const Reduction& reduction, const typename Reduction::Own& own,
                             const typename Reduction::Left& left,
                             const typename Reduction::Right& right) {
  if constexpr (kHasFirst<typename Reduction::Reducer>) {
    return reduction.reducer.first(left, right);
  } else {
    auto state = reduction.reducer.empty();
    reduction.add(state, own, left, right);
    return state;
  }
}

// Where results are few, their terms are split among threads or blocks, and then merged.
// contract/cpu/merge_splits.h and contract/cuda/merge_splits.cuh take anything with these members.
template <class Reduction>
struct SplitReduction {
  using State = typename Reduction::State;

  Reduction reduction;
  Space<Reduction::kArrays> space;
  Size splits;
  State* partials;  // splits x results

  TT_INLINE auto reducer() const { return reduction.reducer; }
  TT_INLINE Size outputs() const { return space.results(); }
  TT_INLINE State partial(Size split, Size output) const {
    return partials[split * outputs() + output];
  }

  TT_INLINE bool wants(Size output) const {
    return reduction.has_work() && reduction.wants_result(locate(output));
  }

  TT_INLINE void store(Size output, const State& state) const {
    reduction.store(locate(output), state);
  }

  TT_INLINE auto locate(Size output) const {
    const auto [line, column] = divide(output, space.counts[kColumns]);
    const auto [batch, row] = divide(line, space.counts[kRows]);
    return space.locate(kColumns, column, space.locate(kRows, row, space.locate(kBatches, batch)));
  }
};

}  // namespace contract
}  // namespace tropical
