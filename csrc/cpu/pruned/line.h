// One line as scores, the maxima of its groups, and the threshold at a rank among those.
#pragma once

#include "../../dispatch.h"
#include "../entries.h"
#include "../patch.h"
#include "work.h"

namespace tropical::cpu::pruned {
namespace {

using pruning::kGroups;

inline bool minimizes(const Product& product) {
  bool found = false;
  visit_type(Semirings{}, product.semiring,
             [&]<class Semiring>(Semiring) { found = Semiring::kMinimizes; });
  return found;
}

// Fills up the last round of groups with the zero.
template <class T, class S>
TT_OUTLINE void read_line(S* scores, const T* line, Extent k, bool minimizes, S zero,
                          char* buffer) {
  const Entries<T> entries(minimizes);
  for (Size first = 0; first < k.count; first += kPatchEntries) {
    const Size count = lesser(kPatchEntries, k.count - first);
    const T* const run =
        view(line + first * k.stride, {{count, k.stride}, {1, 0}}, kLanes<S>, buffer).data;
    const Size last = greater<Size>(count - kLanes<S>, 0);
    for (Size i = 0; i < last; i += kLanes<S>) store(scores + first + i, entries.read(run + i));
    store(scores + first + last, entries.read(run + last));
  }
  for (Size i = k.count; i < round_up(k.count, kGroups); ++i) scores[i] = zero;
}

// `offsets` may be null.
template <class Scoring, class S>
TT_INLINE Vector<S> ranked_at(const S* scores, const S* offsets, Size k) {
  using Bound = pruning::Bound<Scoring>;
  const Vector<S> own = load<S>(scores + k);
  if (!Bound::kHasOffsets || offsets == nullptr) return own;
  const Vector<S> offset = load<S>(offsets + k);
  if constexpr (Bound::kIntegerSums) {
    // On vectors, ranked() also adds in the lanes that it discards, and those must not overflow.
    const auto is_small = Mask<S>((own > -Bound::limit()) & (own < Bound::limit()));
    return Bound::ranked(own, Vector<S>(Mask<S>(offset) & is_small));
  } else {
    return Bound::ranked(own, offset);
  }
}

template <class S>
class Maxima {
 public:
  // Fails if the bound does not cover the line.
  template <class Scoring>
  TT_OUTLINE bool find(const S* scores, const S* offsets, Size length) {
    using Bound = pruning::Bound<Scoring>;
    Mask<S> covered = ~Mask<S>{};
    Vector<S> low = broadcast(Bound::no_cut());
    Vector<S> high = broadcast(Bound::zero());
#pragma GCC unroll 1
    for (Size group = 0; group < kGroups; group += kLanes<S>) {
      Vector<S> maximum = broadcast(Bound::zero());
      for (Size k = group; k < length; k += kGroups) {
        covered &= Mask<S>(Bound::covers(load<S>(scores + k)));
        maximum = larger(ranked_at<Scoring>(scores, offsets, k), maximum);
      }
      store(of_group_ + group, maximum);
      low = smaller(maximum, low);
      high = larger(maximum, high);
    }
    lowest_ = reduce(low, smaller<Vector<S>>);
    highest_ = reduce(high, larger<Vector<S>>);
    return bits(~covered) == 0;
  }

  // Bisects. Both ends of the range are always maxima, so ties end the search early.
  TT_OUTLINE S at_rank(int rank) const {
    S low = lowest_;
    S high = highest_;
    while (low < high) {
      const Vector<S> pivot = broadcast(between(low, high));
      Mask<S> count{};
      Vector<S> next_above = broadcast(high);
      Vector<S> next_below = broadcast(low);
#pragma GCC unroll 2
      for (Size group = 0; group < kGroups; group += kLanes<S>) {
        const Vector<S> own = load<S>(of_group_ + group);
        const auto is_above = own > pivot;
        count = is_above ? count + 1 : count;
        next_above = is_above ? smaller(own, next_above) : next_above;
        next_below = is_above ? next_below : larger(own, next_below);
      }
      const Size above = reduce(count, [](Mask<S> x, Mask<S> y) { return x + y; });
      if (above <= rank) high = reduce(next_below, larger<Vector<S>>);
      if (above == rank) return high;
      if (above > rank) low = reduce(next_above, smaller<Vector<S>>);
    }
    return high;
  }

 private:
  // At least `low`, and less than `high`.
  static TT_INLINE S between(S low, S high) {
    if constexpr (kIsFloat<S>) {
      if (high == highest<S>()) return greater<S>(low, __FLT_MAX__);
    }
    const S middle = low / 2 + high / 2;
    return middle > low && middle < high ? middle : low;
  }

  alignas(64) S of_group_[kGroups];
  S lowest_;
  S highest_;
};

}  // namespace
}  // namespace tropical::cpu::pruned
