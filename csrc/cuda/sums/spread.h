// Gives a thread several places of a space that lie far apart, at distances that all threads share.
// That spreads the cost of locating the first, and keeps many loads in flight.
#pragma once

#include "../../sums/space.h"

namespace tropical::cuda {

struct Spread {
  static constexpr int kPlaces = 4;

  Size total;
  Size distance;  // Thread n takes the places n, n + distance, and so on, as far as they exist.
  sums::Offsets steps[kPlaces - 1];

  TT_INLINE int count_for(Size thread) const {
    int count = 1;
    for (int place = 1; place < kPlaces; ++place)
      count += thread < total - place * distance ? 1 : 0;
    return count;
  }

  // A place that does not exist repeats the first.
  TT_INLINE sums::Offsets at(const sums::Offsets& first, int place, int count) const {
    return place > 0 && place < count ? first.moved(steps[place - 1]) : first;
  }
};

// For entries.cuh.
struct EntriesPlan {
  Spread spread;
  bool spreads_rows;
  Size rows;  // Of threads.
  Size columns;
  int column_bits;  // Of a block's width.
  Divisor patches_across;
  Size blocks;
};

}  // namespace tropical::cuda
