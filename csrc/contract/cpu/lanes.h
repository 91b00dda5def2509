// The CPU's generic kernel. It reduces results side by side, a term of each at a time. The sides of
// those terms are gathered into buffers, and added in a loop that the compiler vectorizes.
#pragma once

#include <bit>
#include <utility>

#include "contract/reduction.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

// Holds structs as an array for each of their words, so that loops over them vectorize.
template <class T, int Length>
class StructOfArrays {
  using Word = conditional_t<(alignof(T) <= sizeof(unsigned)), unsigned, unsigned long long>;
  static constexpr size_t kWords = sizeof(T) / sizeof(Word);
  struct Words {
    Word of[kWords];
  };

 public:
  TT_INLINE T operator[](int i) const { return get(i, std::make_index_sequence<kWords>()); }
  TT_INLINE void set(int i, const T& value) {
    set(i, std::bit_cast<Words>(value), std::make_index_sequence<kWords>());
  }

 private:
  template <size_t... Place>
  TT_INLINE T get(int i, std::index_sequence<Place...> /*places*/) const {
    return std::bit_cast<T>(Words{{columns_[Place][i]...}});
  }
  template <size_t... Place>
  TT_INLINE void set(int i, const Words& words, std::index_sequence<Place...> /*places*/) {
    ((columns_[Place][i] = words.of[Place]), ...);
  }

  alignas(64) Word columns_[kWords][Length];
};

// An odometer over a group of axes, which is cheaper than locating each point anew.
template <int Arrays>
class Cursor {
 public:
  Cursor(const contract::Space<Arrays>& space, contract::Group group, Size number)
      : axes_(space.axes + space.starts[group]), rank_(space.rank_of(group)) {
    for (int axis = 0; axis < rank_; ++axis) {
      const auto [outer, place] = axes_[axis].size.divide(number);
      places_[axis] = place;
      at_ = at_.moved(axes_[axis].stride, place);
      number = outer;
    }
  }

  const Offsets<Arrays>& operator*() const { return at_; }

  TT_INLINE void advance() {
    for (int axis = 0; axis < rank_; ++axis) {
      const auto& [size, stride] = axes_[axis];
      if (++places_[axis] < size.value()) {
        at_ = at_.moved(stride);
        return;
      }
      at_ = at_.moved(stride, 1 - size.value());
      places_[axis] = 0;
    }
  }

 private:
  const StridedAxis<Arrays, Divisor>* axes_;
  int rank_;
  Offsets<Arrays> at_{};
  Size places_[contract::Space<Arrays>::kMaxRank];
};

constexpr int kRunLanes = 64;

template <class Reduction>
struct RunLanes {
  StructOfArrays<typename Reduction::State, kRunLanes> states;
  StructOfArrays<typename Reduction::Own, kRunLanes> owns;
  StructOfArrays<typename Reduction::Left, kRunLanes> lefts;
  StructOfArrays<typename Reduction::Right, kRunLanes> rights;
};

template <class Reduction>
TT_INLINE void add_in_lanes(const Reduction& reduction, RunLanes<Reduction>& lanes, int count) {
  const Reduction own = reduction;  // The buffers could alias the original.
  for (int i = 0; i < count; ++i) {
    auto state = lanes.states[i];
    own.add(state, lanes.owns[i], lanes.lefts[i], lanes.rights[i]);
    lanes.states.set(i, state);
  }
}

// Only this loop is compiled for each instruction set.
template <class Reduction>
using Adder = void (*)(const Reduction&, RunLanes<Reduction>&, int);

#ifdef __x86_64__
template <class Reduction>
[[gnu::target("avx2")]] void add_with_avx2(const Reduction& reduction, RunLanes<Reduction>& lanes,
                                           int count) {
  add_in_lanes(reduction, lanes, count);
}

template <class Reduction>
[[gnu::target("avx512f,avx512dq,avx512vl,avx512bw")]] void add_with_avx512(
    const Reduction& reduction, RunLanes<Reduction>& lanes, int count) {
  add_in_lanes(reduction, lanes, count);
}
#endif

template <class Reduction>
Adder<Reduction> adder_for([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa != Isa::kBaseline)
    return isa == Isa::kAvx2 ? add_with_avx2<Reduction> : add_with_avx512<Reduction>;
#endif
  return [](const Reduction& reduction, RunLanes<Reduction>& lanes, int count) {
    add_in_lanes(reduction, lanes, count);
  };
}

// Reduces up to kRunLanes results. Where they are fewer, a team of lanes shares the terms of each.
template <class Reduction, int Arrays = Reduction::kArrays>
class Run {
  using At = Offsets<Arrays>;

 public:
  Run(const Reduction& reduction, const contract::Space<Arrays>& space, Isa isa)
      : reduction_(reduction), space_(space), add_(adder_for<Reduction>(isa)) {}

  TT_INLINE void include(const At& at, Size number) {
    if (!reduction_.wants_result(at)) return;
    numbers_[results_] = number;
    origins_.set(results_++, at);
  }

  // `share_left` says that the results differ only in their columns.
  void fold(Size first, Size terms, bool share_left) {
    if (results_ == 0) return;
    constexpr Size kTermsPerMerge = 8;
    const auto team =
        static_cast<int>(max<Size>(min<Size>(kRunLanes / results_, terms / kTermsPerMerge), 1));
    for (int lane = 0; lane < team * results_; ++lane) {
      lanes_.owns.set(
          lane, lane < results_ ? reduction_.own(origins_[lane]) : lanes_.owns[lane - results_]);
      lanes_.states.set(lane, reduction_.reducer.empty());
    }
    Cursor cursor(space_, contract::kTerms, first);
    for (Size turn = 1; terms > 0; ++turn) {
      int filled = 0;
      for (; filled < team * results_ && terms > 0; --terms, cursor.advance()) {
        filled += gather(*cursor, filled, share_left);
      }
      if (turn == 1 && kHasFirst<typename Reduction::Reducer>) {
        for (int i = 0; i < filled; ++i) {
          lanes_.states.set(i, contract::state_of_term(reduction_, lanes_.owns[i], lanes_.lefts[i],
                                                       lanes_.rights[i]));
        }
      } else {
        add_(reduction_, lanes_, filled);
      }
      if (turn % kTermsBetweenSettling != 0 && terms > 0) continue;
      for (int lane = 0; lane < team * results_; ++lane) {
        auto state = lanes_.states[lane];
        settle(reduction_.reducer, state);
        lanes_.states.set(lane, state);
      }
    }
    for (int member = 1; member < team; ++member) {
      for (int i = 0; i < results_; ++i) {
        auto state = lanes_.states[i];
        reduction_.reducer.merge(state, lanes_.states[member * results_ + i]);
        lanes_.states.set(i, state);
      }
    }
  }

  int results() const { return results_; }
  Size number(int result) const { return numbers_[result]; }
  At origin(int result) const { return origins_[result]; }
  typename Reduction::State state(int result) const { return lanes_.states[result]; }

 private:
  // Returns how many lanes it filled.
  TT_INLINE int gather(const At term, int first_lane, bool share_left) {
    const Reduction reduction = reduction_;  // The buffers could alias the original.
    const auto shared = reduction.left(origins_[0].moved(term));
    if (share_left && !Reduction::wants_terms_of(shared)) return 0;
    const int count = results_;
    for (int i = 0; i < count; ++i) {
      lanes_.rights.set(first_lane + i, reduction.right(origins_[i].moved(term)));
    }
    for (int i = 0; share_left && i < count; ++i) lanes_.lefts.set(first_lane + i, shared);
    for (int i = 0; !share_left && i < count; ++i) {
      lanes_.lefts.set(first_lane + i, reduction.left(origins_[i].moved(term)));
    }
    return results_;
  }

  const Reduction& reduction_;
  const contract::Space<Arrays>& space_;
  Adder<Reduction> add_;
  int results_ = 0;
  Size numbers_[kRunLanes];
  StructOfArrays<At, kRunLanes> origins_;
  RunLanes<Reduction> lanes_;
};

}  // namespace tropical::cpu
