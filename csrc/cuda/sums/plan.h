// How to share a sum among threads: pure functions of its sizes and strides.
#pragma once

#include "../../sums/layout.h"
#include "../../sums/panels.h"
#include "../teams.h"
#include "spread.h"

namespace tropical::cuda {

struct StridedPlan {
  Teams teams;
  Size split_terms;
  bool suits_short_sums;
};

StridedPlan plan_strided(const sums::Layout& layout, Size sum_bytes, const Card& card,
                         const sums::Workspace& workspace);

bool suits_tiles(const sums::Layout& layout, const Card& card, const sums::Workspace& workspace);

// The terms in each split of a real product that has this many blocks without splitting.
Size panel_split_terms(Size terms, Size blocks, const Card& card, std::optional<When> split);

Spread spread_over(const sums::Space& space, sums::Group group);

EntriesPlan plan_entries(const sums::Entries& entries);

}  // namespace tropical::cuda
