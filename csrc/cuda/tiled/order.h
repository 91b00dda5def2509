// Tiles run down bands of rows, so that the blocks resident at one time cover a roughly square
// region and share their operands in L2.
#pragma once

#include "../../divisor.h"

namespace tropical::cuda {

struct TileNumber {
  Size batch;
  unsigned down;
  unsigned across;
};

class TileOrder {
 public:
  TileOrder() = default;

  TT_INLINE TileOrder(Size down, Size across)
      : in_matrix_(static_cast<unsigned>(down * across)),
        in_band_(static_cast<unsigned>(lesser<Size>(down, kBand) * across)),
        heights_{BasicDivisor<unsigned>(kBand), BasicDivisor<unsigned>((down - 1) % kBand + 1)},
        last_band_((down - 1) / kBand) {}

  TT_INLINE TileNumber tile(Size first_batch, unsigned block) const {
    const auto [batch, in_matrix] = in_matrix_.divide(block);
    const auto [band, in_band] = in_band_.divide(in_matrix);
    const auto [across, down] = heights_[band == last_band_ ? 1 : 0].divide(in_band);
    return {first_batch + batch, band * kBand + down, across};
  }

 private:
  static constexpr unsigned kBand = 16;

  BasicDivisor<unsigned> in_matrix_;
  BasicDivisor<unsigned> in_band_;
  BasicDivisor<unsigned> heights_[2];  // Of a whole band, and of the last.
  unsigned last_band_ = 0;
};

}  // namespace tropical::cuda
