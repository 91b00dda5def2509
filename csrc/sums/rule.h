// A rule tells the kernels what to sum. Each term has a left and a right side, and may also depend
// on what its result owns. A rule has these types and, beside the defaults below, these members:
//   Own, Left, Right, Sum
//   left(at), right(at)            read one side of a term
//   empty()                        the sum of no terms
//   add(sum, own, left, right)     static and without branches, so that the CPU vectorizes it
//   merge(sum, other)
//   store(at, sum)
#pragma once

#include "space.h"

namespace tropical::sums {

constexpr int kTermsBetweenSettling = 32;

struct RuleDefaults {
  using Own = int;

  static TT_INLINE Own own(const Offsets& /*at*/) { return 0; }
  // Kernels may skip the work that these decline.
  static TT_INLINE bool has_work() { return true; }
  static TT_INLINE bool wants_result(const Offsets& /*at*/) { return true; }
  template <class Left>
  static TT_INLINE bool wants_terms_of(const Left& /*left*/) {
    return true;
  }
  template <class... SumOwnLeftRight>
  static TT_INLINE bool wants_term(const SumOwnLeftRight&... /*term*/) {
    return true;
  }
  // Called at least once in kTermsBetweenSettling terms.
  template <class Sum>
  static TT_INLINE void settle(Sum& /*sum*/) {}
};

// A rule may have a quicker way than adding to the empty sum.
template <class Rule, class... OwnLeftRight>
TT_INLINE auto sum_of_one_term(const OwnLeftRight&... term) {
  if constexpr (requires { Rule::sum_of(term...); }) {
    return Rule::sum_of(term...);
  } else {
    auto sum = Rule::empty();
    Rule::add(sum, term...);
    return sum;
  }
}

}  // namespace tropical::sums
