// The GPU's generic kernels as the operators see them, and how they share their work among threads.
#pragma once

#include "contract/cuda/spread.h"
#include "contract/layout.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

void run(const contract::Job& job, const contract::Workspace& workspace, const Device& device,
         void* stream);

struct StridedPlan {
  Teams teams;
  Size split_terms;
  bool suits_short_sums;
};

StridedPlan plan_strided(const contract::Layout& layout, Size sum_bytes, const Device& device,
                         const contract::Workspace& workspace);

bool suits_tiles(const contract::Layout& layout, const Device& device,
                 const contract::Workspace& workspace);

// Whether the real product of float32 entries should take the range of float64.
bool is_worth_widening(const contract::Layout& layout, const contract::Workspace& workspace);

bool is_worth_sifting(const contract::Layout& layout, const Device& device,
                      const contract::Workspace& workspace);

RunOrder scattered_order(int runs, bool warms_up);

// The terms in each split of a real product that has this many blocks without splitting.
Size panel_split_terms(Size terms, Size blocks, const Device& device, std::optional<When> split);

EntriesPlan plan_entries(const contract::Entries& entries);

}  // namespace tropical::cuda
