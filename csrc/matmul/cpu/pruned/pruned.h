// A product that skips the terms that cannot win. See pruning/bound.h.
#pragma once

#include "matmul/cpu/multiply.h"
#include "matmul/cpu/pruned/work.h"

namespace tropical::cpu::pruned {

// Whether a product is worth a look at its data, and how it is laid out if it is then pruned.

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
  Plan blocks;  // Only its cuts and workers count.
  Layout layout;
  pruning::Ladder ladder;

  // With room for a list's end. Periodic data has many candidates even at a low level.
  Size list_pitch() const { return ladder.capacity + 8; }
  Size look_bytes(const Product& product) const;
  // With the look's.
  Size scratch_bytes(const Product& product) const;
};

// Like choose_plan, which gives `dense`, it reads no entries.
std::optional<PrunedPlan> plan_pruning(const Product& product, const Plan& dense, int vector_bytes,
                                       Overrides forced, Size most_scratch_bytes);

// Does nothing if a probe of the data says that it would not pay.
bool multiply_if_it_pays(const Product& product, const PrunedPlan& plan, const Host& host);

}  // namespace tropical::cpu::pruned
