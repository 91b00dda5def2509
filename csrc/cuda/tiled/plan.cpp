// Picks the tiled kernel's tile, what to pack, and how far to split K.
#include "../plan.h"

#include <limits>

#include "../estimates.h"
#include "../scratch.h"

namespace tropical::cuda {
namespace {

// Thresholds measured on an H100.
constexpr Size kLongestShallowK = 512;
// Reading in vectors speeds up the main loop by a few percent, which repays packing an operand once
// the other has this many lines.
constexpr Size kLinesThatRepayPacking = 2048;
// Searching one output in vectors saves as much as packing this many entries costs.
constexpr double kEntriesRepaidPerSearch = 6;
// The cost of one more launch, in packed entries.
constexpr double kLaunchCost = 1 << 20;
constexpr Size kShortestSplit = 64;  // In words.

constexpr Size kShortestKForTail = 256;

// Offsets inside a tile of a packed operand fit an int.
constexpr Size kLongestPackedPass = 1 << 22;

// Passes and splits start on a whole slab.
Size k_unit(Dtype dtype) { return Size{kDeepestSlab} * lanes_in_word(dtype); }

// float32's integer loops pay on Hopper, for its three-input integer maximum, and on Turing, which
// has no float maximum that propagates NaN. On Blackwell they save no instruction.
Loop choose_loop(const Product& product, const Card& card) {
  const bool gains = card.major_version == 7 || card.major_version == 9;
  return product.dtype == Dtype::kFloat32 && !gains ? Loop::kPortable : Loop::kHopper;
}

Access entrywise_access(const Operand& operand) {
  if (operand.k_stride == 1) return Access::kAlongK;
  return operand.line_stride == 1 ? Access::kAlongLines : Access::kStrided;
}

bool repays_main_loop(const Product& product, const Operand& operand, const Operand& other) {
  return other.lines >= kLinesThatRepayPacking && operand.lines >= kLargeSide &&
         product.k > kLongestShallowK;
}

// float32 can be read in place, and is packed only where that repays the copy.
void choose_packing(const Product& product, std::optional<When> packing, TiledPlan& plan) {
  const bool a_in_vectors = lies_in_vectors(product.a, product.dtype);
  // The search reads whole vectors at the end of a line too, at offsets that fit an int.
  const bool a_searchable = a_in_vectors && product.k % kVectorWidth<float> == 0 &&
                            product.a.line_stride <= kLongestPackedPass;
  const bool with_indices = product.indices.data != nullptr;

  // b is never read in vectors in place, because its pairs must be swapped.
  bool pack_a = !a_in_vectors && repays_main_loop(product, product.a, product.b);
  bool pack_b = repays_main_loop(product, product.b, product.a);
  if (with_indices && product.k > kLongestKInShared) {
    const double lines =
        real(distinct_lines(product.b)) + (a_searchable ? 0 : real(distinct_lines(product.a)));
    if (static_cast<double>(product.outputs()) * kEntriesRepaidPerSearch >
        kLaunchCost + lines * real(product.k)) {
      pack_a = !a_searchable;
      pack_b = true;
    }
  }
  if (packing) {
    pack_b = packing == When::kAlways;
    pack_a = pack_b && !a_searchable;
  }
  plan.a = {pack_a, pack_a || a_in_vectors ? Access::kVectors : entrywise_access(product.a)};
  plan.b = {pack_b, pack_b ? Access::kVectors : entrywise_access(product.b)};
  plan.vector_search = with_indices && pack_b && (pack_a || a_searchable);
}

// The kernel without a rim is a little faster, where a rim would save no tile or slab. A user's
// semiring has none, which spares it a compilation for each tile.
void choose_tile(const Product& product, TileShape tile, TiledPlan& plan) {
  const auto spills = [](Size length, int piece) { return rim_of(length, piece, kWidestRim) > 0; };
  const bool saves = spills(product.a.lines, tile_side(tile)) ||
                     spills(product.b.lines, tile_side(tile)) ||
                     (product.k < kLongestShallowK && spills(product.k, slab_depth(tile)));
  plan.tile = tile;
  plan.rim = saves && product.user.semiring == nullptr ? kWidestRim : 0;
}

// A tail pays while no multiprocessor gets more than two quarters. Only Hopper and later run it
// beside the other tiles.
unsigned choose_tail(const Product& product, const Card& card, const Plan& plan) {
  const Size tiles = plan.tiled.tiles(product);
  const Size rest = tiles % card.multiprocessors;
  const bool has_small_tiles = product.dtype == Dtype::kFloat32 && product.user.semiring == nullptr;
  const bool is_one_launch = plan.splits() == 1 && tiles <= kMaxBlocks;
  const bool pays = tiles > rest && 2 * rest <= card.multiprocessors &&
                    plan.pass_k >= kShortestKForTail && card.major_version >= 9;
  return has_small_tiles && plan.tiled.tile != TileShape::kSmall && is_one_launch && pays ? rest
                                                                                          : 0;
}

// Sets the passes and splits of a plan whose tile, packing and longest pass are chosen.
Plan with_splits(const Product& product, const Card& card, Plan plan, Size splits,
                 std::optional<When> split) {
  const Size unit = k_unit(product.dtype);
  const bool packs = plan.tiled.a.pack || plan.tiled.b.pack;
  const Size longest = lesser(plan.pass_k, packs ? kLongestPackedPass : kLongestPass);
  for (Size passes = ceil_div(product.k, longest);; passes += ceil_div(passes, 2)) {
    plan.pass_k = lesser(round_up(ceil_div(product.k, passes), unit), product.k);
    plan.split_k = split_length(product, plan.pass_k, splits, unit, split);
    const bool fits =
        static_cast<double>(ScratchLayout(product, plan).bytes) <= product_bytes(product);
    if (fits || plan.pass_k <= unit) {
      plan.tiled.tail = choose_tail(product, card, plan);
      plan.microseconds =
          fits ? estimate_tiled(product, card, plan) : std::numeric_limits<double>::infinity();
      return plan;
    }
  }
}

Plan plan_for_tile(const Product& product, const Card& card, const Plan& start,
                   std::optional<When> split) {
  Plan best = with_splits(product, card, start, 1, split);
  const Size tiles = start.tiled.tiles(product);
  const Size most = product.k / (kShortestSplit * lanes_in_word(product.dtype));
  const Size wave = resident_blocks(product, card, start.tiled.tile);
  for (const Size blocks_per_multiprocessor :
       {Size{1}, Size{2}, wave, 2 * wave, 3 * wave, 6 * wave}) {
    const Size splits = lesser(blocks_per_multiprocessor * card.multiprocessors / tiles, most);
    if (splits <= best.splits()) continue;
    const Plan rival = with_splits(product, card, start, splits, split);
    if (rival.microseconds < best.microseconds) best = rival;
  }
  return best;
}

}  // namespace

Plan plan_tiled(const Product& product, const Card& card, const Overrides& overrides,
                Size longest_pass) {
  Plan plan{.kernel = Kernel::kTiled,
            .pass_k = longest_pass,
            .tiled = {.tile = TileShape::kDeep,
                      .loop = overrides.loop.value_or(choose_loop(product, card)),
                      .a = {true, Access::kVectors},
                      .b = {true, Access::kVectors},
                      .vector_search = true}};
  if (product.dtype != Dtype::kFloat32) return plan_for_tile(product, card, plan, overrides.split);

  choose_packing(product, overrides.packing, plan.tiled);
  choose_tile(product, overrides.tile.value_or(TileShape::kShallow), plan.tiled);
  Plan large = plan_for_tile(product, card, plan, overrides.split);
  if (overrides.tile) return large;
  // Its longer chunk is slow to search entry by entry, and a lone block cannot hide its barriers.
  const bool searchable = product.indices.data == nullptr || large.tiled.vector_search;
  if (large.split_k > kLongestShallowK && searchable &&
      resident_blocks(product, card, TileShape::kDeep) > 1) {
    choose_tile(product, TileShape::kDeep, large.tiled);
    large.tiled.tail = choose_tail(product, card, large);
  }
  choose_tile(product, TileShape::kSmall, plan.tiled);
  const Plan small = plan_for_tile(product, card, plan, overrides.split);
  return small.microseconds < large.microseconds ? small : large;
}

}  // namespace tropical::cuda
