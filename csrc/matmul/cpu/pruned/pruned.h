// A product that skips the terms that cannot win. matmul/pruning.h explains the method.
#pragma once

#include "matmul/cpu/multiply.h"
#include "matmul/cpu/pruned/work.h"

namespace tropical::cpu::pruned {

// The scratch memory of one operand, in bytes that are multiples of 64.
struct ListBytes {
  Size lines;  // Without those that broadcasting repeats.
  Size copy_pitch;
  Size copy;  // None if the entries are adjacent along k.
  Size cuts;
  Size candidates;

  ListBytes(const Product& product, const Operand& operand, Size list_pitch);
  Size total() const { return copy + cuts + candidates; }
};

struct PrunedPlan {
  Plan blocks;  // Only its partitions and workers matter.
  Layout layout;
  pruning::Ladder ladder;

  // With room for a list's end. Periodic data has many candidates even at a low level.
  Size list_pitch() const { return ladder.capacity + 8; }
  Size probing_bytes(const Product& product) const;
  Size scratch_bytes(const Product& product) const;  // Includes probing_bytes.
};

// Gives a plan if the product is worth probing. Like choose_plan, it reads no entries.
std::optional<PrunedPlan> plan_pruning(const Product& product, const Plan& dense, int vector_bytes,
                                       Overrides forced, Size most_scratch_bytes);

// Does nothing if a probe of the data says that it would not pay.
bool multiply_if_it_pays(const Product& product, const PrunedPlan& plan, const Host& host);

}  // namespace tropical::cpu::pruned
