// The inner loop of sifted_tile.h, which is compiled for each instruction set.
#pragma once

#include "core/scalar.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

// The scores of some terms, for a tile of results. Those of missing terms and lines are -inf.
struct ScoreSlab {
  static constexpr int kTerms = 16;
  static constexpr int kRows = 32;
  static constexpr int kColumns = 64;

  alignas(64) float right[kTerms][kColumns];
  float left[kTerms][kRows];
};

// Gives a bit for each column of the row that has a sum above its floor. If `raises`, each floor
// becomes the highest such sum.
template <Isa>
unsigned long long scan_row(const ScoreSlab& slab, int row, float* floors, bool raises);

}  // namespace tropical::cpu
