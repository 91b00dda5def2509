// The terms of a sparse product, by row or by entry, for the reductions of structured/.
#pragma once

#include "sparse/rows.h"
#include "structured/boxes.h"
#include "structured/reductions.h"

namespace tropical::sparse {

// The numbers of an interval, without those of a gap inside it.
struct Ends {
  Size begin;
  Size before_gap;  // How many.
  Size gap;
  Size count;

  static TT_INLINE Ends of_all(Interval all) { return {all.begin, all.count(), 0, all.count()}; }

  TT_INLINE Size operator[](Size i) const { return begin + i + (i < before_gap ? 0 : gap); }
};

// The states of Count outputs of one row, whose lanes lie `step` apart. Those past the row's end
// repeat its last.
template <class Reduction, bool Transposed, int Count>
struct RowStates {
  const Reduction& reduction;
  const Layout& layout;
  Size batch;
  Size row;
  Size first_lane;
  int step;
  typename Reduction::State states[Count];

  TT_INLINE void clear() {
    TT_UNROLL
    for (auto& state : states) state = reduction.reducer.empty();
  }

  TT_INLINE bool has(int i) const { return first_lane + i * step < layout.width; }
  TT_INLINE Size lane(int i) const { return min(first_lane + i * step, layout.width - 1); }

  TT_INLINE Place place(int i, Size entry = 0, Size column = 0) const {
    return layout.place<Transposed>(batch, row, entry, column, lane(i));
  }

  // Takes one member's share of the entries, InFlight at a time. Returns whether all their columns
  // were in range. The others are left out.
  template <int InFlight>
  TT_INLINE bool add(const Ends& entries, int member = 0, int members = 1) {
    typename Reduction::Own own[Count];
    TT_UNROLL
    for (int i = 0; i < Count; ++i) own[i] = reduction.own(place(i));
    bool is_sound = true;
    TT_KEEP_ROLLED
    for (Size first = member; first < entries.count; first += InFlight * members) {
      typename Reduction::Left lefts[InFlight][Count];
      typename Reduction::Right rights[InFlight][Count];
      bool counts[InFlight];
      TT_UNROLL
      for (int n = 0; n < InFlight; ++n) {
        const Size number = first + n * members;
        const Size entry = entries[number < entries.count ? number : first];
        const Size column = layout.pattern.column(batch, entry);
        const bool is_inside = layout.pattern.has_column(column);
        is_sound = is_sound && is_inside;
        counts[n] = is_inside && number < entries.count;
        TT_UNROLL
        for (int i = 0; i < Count; ++i) {
          const Place at = place(i, entry, is_inside ? column : 0);
          lefts[n][i] = reduction.left(at);
          rights[n][i] = reduction.right(at);
        }
      }
      TT_UNROLL
      for (int i = 0; i < Count; ++i) {
        TT_UNROLL
        for (int n = 0; n < InFlight; ++n) {
          if (counts[n]) reduction.add(states[i], own[i], lefts[n][i], rights[n][i]);
        }
        settle(reduction.reducer, states[i]);
      }
    }
    return is_sound;
  }
};

// The Boxes of the entries: each has a term in every lane.
struct EntryLanes {
  static constexpr const char* kName = "sparse::EntryLanes";
  static constexpr bool kIsAlongTerms = true;

  Layout layout;
  Size results;
  Place steps[structured::kBoxRank];
  Size longest[structured::kBoxRank];

  explicit TT_INLINE EntryLanes(const Layout& of)
      : layout(of),
        results(of.batches * of.pattern.entries),
        steps{of.place(0, 0, 0, 0, 1)},
        longest{of.width, 1, 1, 1} {}

  TT_INLINE structured::Box box(Size result) const {
    const auto [batch, entry] = divide(result, layout.pattern.entries);
    const Size column = layout.pattern.column(batch, entry);
    const bool is_inside = layout.pattern.has_column(column);
    return {
        layout.place(batch, layout.pattern.row_of(batch, entry), entry, is_inside ? column : 0, 0),
        {is_inside ? layout.width : 0, 1, 1, 1}};
  }
};

}  // namespace tropical::sparse
