// How to run a product on a card: a pure function of its sizes and strides.
#pragma once

#include <optional>

#include "direct/patches.h"
#include "pruned/lists.h"
#include "staged/block.h"
#include "tiled/tiles.h"

namespace tropical::cuda {

constexpr Size kLongestPass = Size{1} << 30;

// The middle three are the direct kernel with each Patch, in that order.
enum class Kernel : unsigned char { kTiled, kStrip, kSquare, kStack, kStaged };
// kHopper lets a tile leave the exact loop where its entries allow. Every card can run it.
enum class Loop : unsigned char { kPortable, kHopper };

struct Overrides {
  std::optional<Kernel> kernel;
  std::optional<When> split;
  // Each of these implies the tiled kernel, unless another is forced.
  std::optional<Loop> loop;
  std::optional<TileShape> tile;
  std::optional<When> packing;
  // Unless this is forced, forcing any of the others switches pruning off.
  std::optional<When> pruning;
};

struct OperandPlan {
  bool pack;
  Access access;  // After packing.
};

struct TiledPlan {
  TileShape tile;
  Loop loop;
  OperandPlan a;
  OperandPlan b;
  bool vector_search;
  int rim;        // kWidestRim, or 0 for the kernel without one.
  unsigned tail;  // The tiles that run in quarters: see Tail.

  Size tiles_along(const Operand& operand) const {
    return pieces_of(operand.lines, tile_side(tile), rim);
  }
  Size tiles(const Product& product) const {
    return product.batches * tiles_along(product.a) * tiles_along(product.b);
  }
};

struct PrunedPlan {
  pruning::Ladder ladder;
  double affordable_candidates;
  bool can_stage;  // Whether the card has a copy engine, and room for its slabs.
};

struct Plan {
  Kernel kernel;
  // K is taken in passes of this length, one after another, so that a pass's k fits an int and its
  // packed operands fit the scratch memory.
  Size pass_k;
  // Within a pass, splits of this length run side by side and are then merged.
  Size split_k;
  TiledPlan tiled;
  DirectPlan direct;
  StagedPlan staged;
  bool prunes;  // Before the tiled kernel, in each pass.
  PrunedPlan pruned;
  double microseconds;  // An estimate, for choosing among plans.

  Size splits() const { return ceil_div(pass_k, split_k); }
};

Plan choose_plan(const Product& product, const Card& card, const Overrides& overrides);
// For a card that is short of memory: a dense plan whose scratch memory fits in `most_bytes`.
Plan choose_plan_within(const Product& product, const Card& card, Size most_bytes);
// Nothing, unless the product is narrow.
std::optional<Plan> choose_log_plan(const Product& product, const Card& card,
                                    const Overrides& overrides);

// The best plan for each kernel.
Plan plan_tiled(const Product& product, const Card& card, const Overrides& overrides,
                Size longest_pass = kLongestPass);
// `dense` itself, where pruning cannot pay.
Plan plan_pruned(const Product& product, const Card& card, const Overrides& overrides,
                 const Plan& dense);
// Nothing, if a row of `a` and a matrix of `b` do not fit in shared memory together.
std::optional<Plan> plan_staged(const Product& product, const Card& card);
Plan plan_direct(const Product& product, const Card& card, Kernel kernel,
                 std::optional<When> split);

}  // namespace tropical::cuda
