// Goes through a group of axes in order, which is cheaper than locating each place anew.
#pragma once

#include "../../sums/space.h"

namespace tropical::cpu {

class Cursor {
 public:
  Cursor(const sums::Space& space, sums::Group group, Size number)
      : axes_(space.axes + space.starts[group]),
        rank_(space.starts[group + 1] - space.starts[group]) {
    for (int axis = 0; axis < rank_; ++axis) {
      const auto [outer, place] = axes_[axis].size.divide(number);
      places_[axis] = place;
      at_ = at_.moved(axes_[axis].stride, place);
      number = outer;
    }
  }

  const sums::Offsets& operator*() const { return at_; }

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
  const sums::Axis* axes_;
  int rank_;
  sums::Offsets at_{};
  Size places_[sums::Space::kMostAxes];
};

}  // namespace tropical::cpu
