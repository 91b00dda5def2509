// The time of the tiled kernel and its packing, from what one block does.

#include "../../dispatch.h"
#include "../estimates.h"

namespace tropical::cuda {
namespace {

constexpr double kBlock = 61;
constexpr Cost kTerm{0.0036, 0.0058};
constexpr double kWideTerm = 4.6;      // As a multiple of that.
constexpr double kRimLine = 3;         // As a multiple of one of the tile's own lines.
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
// In microseconds for each nanosecond of a block's work: no other block hides the first one's.
constexpr double kWait = 0.0006;
constexpr double kLongestSharedWait = 30;  // Where three blocks share a multiprocessor.

double per_output(const Product& product, const TiledPlan& tiled, Size words) {
  if (product.indices.data == nullptr) return kStore;
  if (product.dtype == Dtype::kFloat32 && words <= kLongestKInShared) return kSearchInShared;
  if (!tiled.vector_search) {
    const int scattered = (product.a.k_stride > 1 && !tiled.a.pack ? 1 : 0) +
                          (product.b.k_stride > 1 && !tiled.b.pack ? 1 : 0);
    return kSearchByEntries + (words > kWordsStillCached ? scattered * kSearchInMemory : 0);
  }
  return kSearchInVectors * lesser(lanes_in_word(product.dtype), 2);
}

double time_to_pack(const Product& product, const Card& card, const Plan& plan,
                    const Operand& operand) {
  const Size lines = distinct_matrices(operand) * round_up(operand.lines, kPackLines);
  const Size terms = round_up(plan.pass_k, pack_terms(lanes_in_word(product.dtype)));
  return time_of_launch(real(lines) * real(terms) * kPackedEntry,
                        2 * in_pass(operand_bytes(product, operand), product, plan), card);
}

}  // namespace

Size resident_blocks(const Product& product, const Card& card, TileShape shape) {
  // The tile of any other dtype takes as much shared memory as float32's deep one.
  int bytes = 0;
  const auto measure = [&]<class Tile>(Tile) {
    bytes = Tile::kStages * Tile::kStageSize * sizeof(float);
  };
  const bool with_indices = product.indices.data != nullptr;
  with_indices ? visit_type(Float32Tiles<true>{}, static_cast<int>(shape), measure)
               : visit_type(Float32Tiles<false>{}, static_cast<int>(shape), measure);
  // Registers allow four large tiles, or three with indices.
  return lesser(with_indices ? 3 : 4, card.blocks_that_fit(bytes));
}

double estimate_tiled(const Product& product, const Card& card, const Plan& plan) {
  const TiledPlan& tiled = plan.tiled;
  const int side = tile_side(tiled.tile);
  const bool wide = word_bytes(product.dtype) > 4;
  const int slab = wide || product.dtype == Dtype::kFloat32 ? kShortLoop : kDeepestSlab;
  const Size length = ceil_div(lesser(plan.split_k, product.k), lanes_in_word(product.dtype));
  const Size words = rim_of(length, slab, tiled.rim) > 0 ? length : round_up(length, slab);
  // The lines of an average block.
  const auto lines = [&](const Operand& operand) {
    return side +
           kRimLine * rim_of(operand.lines, side, tiled.rim) / real(tiled.tiles_along(operand));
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
  const double tail = kQuarterTile * real(round_up(4 * Size{tiled.tail}, card.multiprocessors));
  const double work =
      (real(round_up(blocks - tiled.tail, card.multiprocessors)) + tail) * per_block;
  const bool shares =
      blocks > 2 * Size{card.multiprocessors} && resident_blocks(product, card, tiled.tile) > 2;
  const double waiting = shares ? lesser(per_block * kWait, kLongestSharedWait) : per_block * kWait;
  double pass =
      time_of_launch(work, in_pass(product_bytes(product), product, plan), card) + waiting;
  if (tiled.a.pack) pass += time_to_pack(product, card, plan, product.a);
  if (tiled.b.pack) pass += time_to_pack(product, card, plan, product.b);
  return time_of_passes(pass, product, card, plan);
}

}  // namespace tropical::cuda
