// Sums side by side, a term of each at a time. The sides of these terms are gathered into buffers,
// and added in a loop that the compiler vectorizes for each instruction set.
#pragma once

#include "../../sums/rule.h"
#include "columns.h"
#include "cursor.h"

namespace tropical::cpu {

constexpr int kLanes = 64;

template <class Rule>
struct Lanes {
  Columns<typename Rule::Sum, kLanes> sums;
  Columns<typename Rule::Own, kLanes> owns;
  Columns<typename Rule::Left, kLanes> lefts;
  Columns<typename Rule::Right, kLanes> rights;
};

template <class Rule>
TT_INLINE void add_in_lanes(Lanes<Rule>& lanes, int count) {
  for (int i = 0; i < count; ++i) {
    auto sum = lanes.sums[i];
    Rule::add(sum, lanes.owns[i], lanes.lefts[i], lanes.rights[i]);
    lanes.sums.set(i, sum);
  }
}

template <class Rule>
using Adder = void (*)(Lanes<Rule>&, int);

#ifdef __x86_64__
template <class Rule>
[[gnu::target("avx2")]] void add_with_avx2(Lanes<Rule>& lanes, int count) {
  add_in_lanes(lanes, count);
}

template <class Rule>
[[gnu::target("avx512f,avx512dq,avx512vl,avx512bw")]] void add_with_avx512(Lanes<Rule>& lanes,
                                                                           int count) {
  add_in_lanes(lanes, count);
}
#endif

template <class Rule>
Adder<Rule> adder_for([[maybe_unused]] int vector_bytes) {
#ifdef __x86_64__
  if (vector_bytes > 16) return vector_bytes == 32 ? add_with_avx2<Rule> : add_with_avx512<Rule>;
#endif
  return [](Lanes<Rule>& lanes, int count) { add_in_lanes(lanes, count); };
}

// Up to kLanes results. Where they are fewer, several lanes take turns at the terms of each.
template <class Rule>
class Run {
 public:
  Run(const Rule& rule, const sums::Space& space, int vector_bytes)
      : rule_(rule), space_(space), add_(adder_for<Rule>(vector_bytes)) {}

  TT_INLINE void include(const sums::Offsets& at) {
    if (rule_.wants_result(at)) origins_.set(results_++, at);
  }

  // `share_left` says that the results differ only in their columns.
  void fold(Size first, Size terms, bool share_left) {
    if (results_ == 0) return;
    constexpr Size kTermsPerMerge = 8;
    const auto team =
        static_cast<int>(greater<Size>(lesser<Size>(kLanes / results_, terms / kTermsPerMerge), 1));
    for (int lane = 0; lane < team * results_; ++lane) {
      lanes_.owns.set(lane,
                      lane < results_ ? rule_.own(origins_[lane]) : lanes_.owns[lane - results_]);
      lanes_.sums.set(lane, Rule::empty());
    }
    Cursor cursor(space_, sums::kTerms, first);
    for (Size turn = 1; terms > 0; ++turn) {
      int filled = 0;
      for (; filled < team * results_ && terms > 0; --terms, cursor.advance()) {
        filled += gather(*cursor, filled, share_left);
      }
      if (turn == 1 && requires { &Rule::sum_of; }) {
        for (int i = 0; i < filled; ++i) {
          lanes_.sums.set(
              i, sums::sum_of_one_term<Rule>(lanes_.owns[i], lanes_.lefts[i], lanes_.rights[i]));
        }
      } else {
        add_(lanes_, filled);
      }
      if (turn % sums::kTermsBetweenSettling != 0 && terms > 0) continue;
      for (int lane = 0; lane < team * results_; ++lane) {
        auto sum = lanes_.sums[lane];
        rule_.settle(sum);
        lanes_.sums.set(lane, sum);
      }
    }
    for (int member = 1; member < team; ++member) {
      for (int i = 0; i < results_; ++i) {
        auto sum = lanes_.sums[i];
        rule_.merge(sum, lanes_.sums[member * results_ + i]);
        lanes_.sums.set(i, sum);
      }
    }
  }

  int results() const { return results_; }
  sums::Offsets origin(int result) const { return origins_[result]; }
  typename Rule::Sum sum(int result) const { return lanes_.sums[result]; }

 private:
  // Returns how many lanes it filled.
  TT_INLINE int gather(const sums::Offsets term, int first_lane, bool share_left) {
    const Rule rule = rule_;  // The buffers could alias the original.
    const auto shared = rule.left(origins_[0].moved(term));
    if (share_left && !Rule::wants_terms_of(shared)) return 0;
    const int count = results_;
    for (int i = 0; i < count; ++i) {
      lanes_.rights.set(first_lane + i, rule.right(origins_[i].moved(term)));
    }
    for (int i = 0; share_left && i < count; ++i) lanes_.lefts.set(first_lane + i, shared);
    for (int i = 0; !share_left && i < count; ++i) {
      lanes_.lefts.set(first_lane + i, rule.left(origins_[i].moved(term)));
    }
    return results_;
  }

  const Rule& rule_;
  const sums::Space& space_;
  Adder<Rule> add_;
  int results_ = 0;
  Columns<sums::Offsets, kLanes> origins_;
  Lanes<Rule> lanes_;
};

}  // namespace tropical::cpu
