// Chooses the tiled kernel's tile, packing and splits, and estimates its time.
#include <limits>

#include "matmul/cuda/plan.h"

namespace tropical::cuda {
namespace {

// The work of one block, in the units of plan.h.
constexpr double kBlock = 61;
constexpr Cost kTerm{0.0036, 0.0058};
constexpr double kWideTerm = 4.6;      // As a multiple of that.
constexpr double kFringeLine = 3;      // As a multiple of one of the tile's own lines.
constexpr double kQuarterTile = 0.45;  // As a multiple of a whole one.
// Into shared memory, for one word.
constexpr double kCopy = 0.17;
constexpr double kStridedCopy = 0.6;
// For one output.
constexpr double kStore = 0.24;
constexpr double kSearchInShared = 0.63;
constexpr double kSearchInVectors = 0.72;
constexpr double kSearchByEntries = 0.96;
// After a long K, each entry of a chunk that is not contiguous costs a sector of global memory.
constexpr Size kWordsStillCached = 1024;
constexpr double kSearchInMemory = 8;
constexpr double kPackedEntry = 0.14;
// The latency of the first block, which no other hides: microseconds per nanosecond of its work.
constexpr double kWait = 0.0006;
constexpr double kLongestSharedWait = 30;  // Where three blocks share a multiprocessor.

double per_output(const Product& product, const TiledPlan& tiled, Size words) {
  if (!product.wants_indices()) return kStore;
  if (product.dtype == Dtype::kFloat32 && words <= kLongestKInShared) return kSearchInShared;
  if (!tiled.vector_search) {
    const int scattered = (product.a.k_stride > 1 && !tiled.a.pack ? 1 : 0) +
                          (product.b.k_stride > 1 && !tiled.b.pack ? 1 : 0);
    return kSearchByEntries + (words > kWordsStillCached ? scattered * kSearchInMemory : 0);
  }
  return kSearchInVectors * min(lanes_in_word(product.dtype), 2);
}

double time_to_pack(const Product& product, const Device& device, const Plan& plan,
                    const Operand& operand) {
  const Size lines = distinct_matrices(operand) * round_up(operand.lines, kPackLines);
  const Size terms = round_up(plan.pass_k, pack_terms(lanes_in_word(product.dtype)));
  return time_of_launch(real(lines) * real(terms) * kPackedEntry,
                        2 * in_pass(operand_bytes(product, operand), product, plan), device);
}

double estimate_tiled(const Product& product, const Device& device, const Plan& plan) {
  const TiledPlan& tiled = plan.tiled;
  const int side = tile_side(tiled.tile);
  const bool wide = widened_size(product.dtype) > 4;
  const int slab = wide || product.dtype == Dtype::kFloat32 ? kShortLoop : kDeepestSlab;
  const Size length = ceil_div(min(plan.split_k, product.k), lanes_in_word(product.dtype));
  const Size words = fringe_of(length, slab, tiled.fringe) > 0 ? length : round_up(length, slab);
  // The lines of an average block.
  const auto lines = [&](const Operand& operand) {
    return side + kFringeLine * fringe_of(operand.lines, side, tiled.fringe) /
                      real(tiled.tiles_along(operand));
  };
  const double outputs = lines(product.a) * lines(product.b);

  const auto copying = [](const OperandPlan& how) {
    return how.access == Access::kStrided ? kStridedCopy : kCopy;
  };
  const double per_word = outputs * kTerm.in(product) * (wide ? kWideTerm : 1) +
                          real(side) * (copying(tiled.a) + copying(tiled.b));
  const double per_block =
      kBlock + real(words) * per_word + outputs * per_output(product, tiled, words);

  // The busiest multiprocessor sets the time.
  const Size blocks = tiled.tiles(product) * plan.splits();
  const double tail = kQuarterTile * real(round_up(4 * Size{tiled.tail}, device.multiprocessors));
  const double work =
      (real(round_up(blocks - tiled.tail, device.multiprocessors)) + tail) * per_block;
  const bool shares =
      blocks > 2 * Size{device.multiprocessors} && resident_blocks(product, device, tiled.tile) > 2;
  const double waiting = shares ? min(per_block * kWait, kLongestSharedWait) : per_block * kWait;
  double pass =
      time_of_launch(work, in_pass(product_bytes(product), product, plan), device) + waiting;
  if (tiled.a.pack) pass += time_to_pack(product, device, plan, product.a);
  if (tiled.b.pack) pass += time_to_pack(product, device, plan, product.b);
  return time_of_passes(pass, product, device, plan);
}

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
Loop choose_loop(const Product& product, const Device& device) {
  const bool gains = device.major_version == 7 || device.major_version == 9;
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
  const bool with_indices = product.wants_indices();

  // b is never read in vectors in place, because its pairs must be swapped.
  bool pack_a = !a_in_vectors && repays_main_loop(product, product.a, product.b);
  bool pack_b = repays_main_loop(product, product.b, product.a);
  if (with_indices && product.k > kLongestKInShared) {
    const double lines =
        real(distinct_lines(product.b)) + (a_searchable ? 0 : real(distinct_lines(product.a)));
    if (real(product.outputs()) * kEntriesRepaidPerSearch > kLaunchCost + lines * real(product.k)) {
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

// The kernel without a fringe is a little faster, where a fringe would save no tile or slab. A
// user's semiring has none, which spares it a compilation for each tile.
void choose_tile(const Product& product, TileShape tile, TiledPlan& plan) {
  const auto spills = [](Size length, int piece) {
    return fringe_of(length, piece, kWidestFringe) > 0;
  };
  const bool saves = spills(product.a.lines, tile_side(tile)) ||
                     spills(product.b.lines, tile_side(tile)) ||
                     (product.k < kLongestShallowK && spills(product.k, slab_depth(tile)));
  plan.tile = tile;
  plan.fringe = saves && product.user.semiring == nullptr ? kWidestFringe : 0;
}

// A tail pays while no multiprocessor gets more than two quarters. Only Hopper and later run it
// beside the other tiles.
unsigned choose_tail(const Product& product, const Device& device, const Plan& plan) {
  const Size tiles = plan.tiled.tiles(product);
  const Size rest = tiles % device.multiprocessors;
  const bool has_small_tiles = product.dtype == Dtype::kFloat32 && product.user.semiring == nullptr;
  const bool is_one_launch = plan.splits() == 1 && tiles <= kMaxBlocks;
  const bool pays = tiles > rest && 2 * rest <= device.multiprocessors &&
                    plan.pass_k >= kShortestKForTail && device.major_version >= 9;
  return has_small_tiles && plan.tiled.tile != TileShape::kSmall && is_one_launch && pays ? rest
                                                                                          : 0;
}

// Sets the passes and splits of a plan whose tile, packing and longest pass are chosen.
Plan with_splits(const Product& product, const Device& device, Plan plan, Size splits,
                 std::optional<When> split) {
  const Size unit = k_unit(product.dtype);
  const bool packs = plan.tiled.a.pack || plan.tiled.b.pack;
  const Size longest = min(plan.pass_k, packs ? kLongestPackedPass : kLongestPass);
  for (Size passes = ceil_div(product.k, longest);; passes += ceil_div(passes, 2)) {
    plan.pass_k = min(round_up(ceil_div(product.k, passes), unit), product.k);
    plan.split_k = split_length(product, plan.pass_k, splits, unit, split);
    const bool fits = real(ScratchLayout(product, plan).bytes) <= product_bytes(product);
    if (fits || plan.pass_k <= unit) {
      plan.tiled.tail = choose_tail(product, device, plan);
      plan.microseconds =
          fits ? estimate_tiled(product, device, plan) : std::numeric_limits<double>::infinity();
      return plan;
    }
  }
}

Plan plan_for_tile(const Product& product, const Device& device, const Plan& start,
                   std::optional<When> split) {
  Plan best = with_splits(product, device, start, 1, split);
  const Size tiles = start.tiled.tiles(product);
  const Size most = product.k / (kShortestSplit * lanes_in_word(product.dtype));
  const Size wave = resident_blocks(product, device, start.tiled.tile);
  for (const Size blocks_per_multiprocessor :
       {Size{1}, Size{2}, wave, 2 * wave, 3 * wave, 6 * wave}) {
    const Size splits = min(blocks_per_multiprocessor * device.multiprocessors / tiles, most);
    if (splits <= best.splits()) continue;
    const Plan rival = with_splits(product, device, start, splits, split);
    if (rival.microseconds < best.microseconds) best = rival;
  }
  return best;
}

}  // namespace

Size resident_blocks(const Product& product, const Device& device, TileShape shape) {
  // The tile of any other dtype takes as much shared memory as float32's deep one.
  int bytes = 0;
  const auto measure = [&]<class Tile>(Tile) {
    bytes = Tile::kStages * Tile::kStageSize * sizeof(float);
  };
  product.wants_indices() ? visit_type(Float32Tiles<true>{}, static_cast<int>(shape), measure)
                          : visit_type(Float32Tiles<false>{}, static_cast<int>(shape), measure);
  // Registers allow four large tiles, or three with indices.
  return min(product.wants_indices() ? 3 : 4, device.blocks_that_fit(bytes));
}

Plan plan_tiled(const Product& product, const Device& device, const Overrides& overrides,
                Size longest_pass) {
  Plan plan{.kernel = Kernel::kTiled,
            .pass_k = longest_pass,
            .tiled = {.tile = TileShape::kDeep,
                      .loop = overrides.loop.value_or(choose_loop(product, device)),
                      .a = {true, Access::kVectors},
                      .b = {true, Access::kVectors},
                      .vector_search = true}};
  if (product.dtype != Dtype::kFloat32)
    return plan_for_tile(product, device, plan, overrides.split);

  choose_packing(product, overrides.packing, plan.tiled);
  choose_tile(product, overrides.tile.value_or(TileShape::kShallow), plan.tiled);
  Plan large = plan_for_tile(product, device, plan, overrides.split);
  if (overrides.tile) return large;
  // A deep chunk is slow to search entry by entry, and a lone block cannot hide its barriers.
  const bool searchable = !product.wants_indices() || large.tiled.vector_search;
  if (large.split_k > kLongestShallowK && searchable &&
      resident_blocks(product, device, TileShape::kDeep) > 1) {
    choose_tile(product, TileShape::kDeep, large.tiled);
    large.tiled.tail = choose_tail(product, device, large);
  }
  choose_tile(product, TileShape::kSmall, plan.tiled);
  const Plan small = plan_for_tile(product, device, plan, overrides.split);
  return small.microseconds < large.microseconds ? small : large;
}

}  // namespace tropical::cuda
