// Masks for the folds that sum, to which a repeated term is not harmless.
#pragma once

#include "block.h"
#include "simd.h"

namespace tropical::cpu {
namespace {

template <class S>
TT_INLINE Mask<S> lanes_before(Size end) {
  using Lane = Signed<sizeof(S)>;
  static constexpr Lane kNumbers[kMaxLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
  return load<Lane>(kNumbers) < static_cast<Lane>(end);
}

// The vector that ends a line. It overlaps the whole ones before it, or reaches past a short line.
template <class S>
struct LastVector {
  Size terms_before;
  Size start;
  Mask<S> own;

  explicit TT_INLINE LastVector(Size count)
      : terms_before((count - 1) / kLanes<S> * kLanes<S>),
        start(greater<Size>(count - kLanes<S>, 0)),
        own(lanes_before<S>(count - start) & ~lanes_before<S>(terms_before - start)) {}
};

}  // namespace
}  // namespace tropical::cpu
