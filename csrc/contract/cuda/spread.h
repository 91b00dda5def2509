// Gives a thread several places of a space that lie far apart, at distances that all threads share.
// That amortizes the cost of locating the first, and keeps many loads in flight.
#pragma once

#include "contract/reduction.h"

namespace tropical::cuda {

constexpr int kSpreadPlaces = 4;
constexpr int kEntriesInThread = 8;  // Of a copy, which keeps less for each.

template <int Arrays, int Places = kSpreadPlaces>
struct Spread {
  Size total;
  Size distance;  // Thread n takes the places n, n + distance, and so on, as far as they exist.
  Offsets<Arrays> steps[Places - 1];

  TT_INLINE int count_for(Size thread) const {
    int count = 1;
    for (int place = 1; place < Places; ++place) count += thread < total - place * distance ? 1 : 0;
    return count;
  }

  // A place that does not exist repeats the first.
  TT_INLINE Offsets<Arrays> at(const Offsets<Arrays>& first, int place, int count) const {
    return place > 0 && place < count ? first.moved(steps[place - 1]) : first;
  }
};

template <int Places = kSpreadPlaces, int Arrays>
TT_INLINE Spread<Arrays, Places> spread_over(const contract::Space<Arrays>& space,
                                             contract::Group group) {
  // Steps must not carry from one axis into the next, so they take the outermost axes whole, and a
  // part of one more if it divides.
  Spread<Arrays, Places> spread{.total = space.counts[group], .distance = space.counts[group]};
  Size places = Places;
  for (int axis = space.starts[group + 1]; axis-- > space.starts[group] && places > 1;) {
    const Size size = space.axes[axis].size.value();
    if (places < Places && size % places != 0) break;
    spread.distance = spread.distance / size * ceil_div(size, places);
    places /= min(size, places);
  }
  for (int place = 1; place < Places && place * spread.distance < spread.total; ++place) {
    spread.steps[place - 1] = space.locate(group, place * spread.distance);
  }
  return spread;
}

// How visit_entries lays its threads over a space.
struct EntriesPlan {
  Spread<kAllArrays, kEntriesInThread> spread;
  bool spreads_rows;
  Size rows;  // Of threads.
  Size columns;
  int column_bits;  // Of a block's width.
  Divisor patches_across;
  Size blocks;
};

constexpr int kSiftedSide = 64;
// A run of this many lies between two barriers, and evens out the work of the lanes and the warps.
constexpr int kSiftedTerms = 32;

// The order in which reduce_sifted takes its runs of terms. It is scattered, so that floors rise
// early even where the terms are sorted. The first few only raise the floors, and come again at the
// end.
struct RunOrder {
  int runs;
  int stride;  // Shares no factor with `runs`.
  int warm_up;

  TT_INLINE int after(int run) const {
    return run + stride < runs ? run + stride : run + stride - runs;
  }
};

}  // namespace tropical::cuda
