// See platform/cpu/isa.h.
#include "contract/cpu/scan.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {

template <Isa>
unsigned long long scan_row(const ScoreSlab& slab, int row, float* floors, bool raises) {
  constexpr Size kVectors = 4;
  unsigned long long found = 0;
  for (Size first = 0; first < ScoreSlab::kColumns; first += kVectors * kLanes<float>) {
    Vector<float> best[kVectors];
    for (Size v = 0; v < kVectors; ++v) best[v] = load<float>(floors + first + v * kLanes<float>);
    for (int term = 0; term < ScoreSlab::kTerms; ++term) {
      for (Size v = 0; v < kVectors; ++v) {
        const auto right = load<float>(slab.right[term] + first + v * kLanes<float>);
        best[v] = larger(right + slab.left[term][row], best[v]);
      }
    }
    for (Size v = 0; v < kVectors; ++v) {
      const Size column = first + v * kLanes<float>;
      found |= bits(best[v] > load<float>(floors + column)) << column;
      if (raises) store(floors + column, best[v]);
    }
  }
  return found;
}

template unsigned long long scan_row<Isa::TT_ISA>(const ScoreSlab&, int, float*, bool);

}  // namespace tropical::cpu
