// How to share a sum among threads: pure functions of its sizes and strides.
#pragma once

#include "../../sums/layout.h"
#include "../../sums/panels.h"
#include "../teams.h"

namespace tropical::cuda {

struct StridedPlan {
  Teams teams;
  Size split_terms;
};

StridedPlan plan_strided(const sums::Layout& layout, Size sum_bytes, const Card& card,
                         const sums::Workspace& workspace);

bool suits_tiles(const sums::Layout& layout, const Card& card, const sums::Workspace& workspace);

// The terms in each split of a real product that has this many blocks without splitting.
Size panel_split_terms(Size terms, Size blocks, const Card& card, std::optional<When> split);

// log2 of the width of a block's patch of entries.
int patch_column_bits(const sums::Entries& entries);

}  // namespace tropical::cuda
