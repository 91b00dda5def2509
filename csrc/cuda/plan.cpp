#include "plan.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tropical::cuda {
namespace {

// Thresholds measured on an H100.
constexpr Size kLongestShallowK = 512;
// A small tile takes 4/3 as long per term as a large one.
constexpr Size kSmallTileCost = 4;
constexpr Size kLargeTileCost = 3;
// Reading in vectors speeds up the main loop by a few percent, which repays packing an operand once
// the other has this many lines.
constexpr Size kLinesThatRepayPacking = 2048;
// Searching one output in vectors saves as much as packing this many entries costs.
constexpr Size kEntriesRepaidPerSearch = 3;
// The cost of one more launch, in packed entries.
constexpr Size kLaunchCost = 1 << 20;

Size vector_width(const Product& product) { return kVectorBytes / size_of(product.dtype); }

// The busiest multiprocessor sets the time.
Size outputs_per_multiprocessor(const Product& product, const Card& card, Size side) {
  const Size tiles =
      product.batches * ceil_div(product.a.lines, side) * ceil_div(product.b.lines, side);
  return ceil_div(tiles, card.multiprocessors) * side * side;
}

TileShape choose_tile(const Product& product, const Card& card) {
  if (kSmallTileCost * outputs_per_multiprocessor(product, card, kSmallSide) <
      kLargeTileCost * outputs_per_multiprocessor(product, card, kLargeSide)) {
    return TileShape::kSmall;
  }
  // Turing has shared memory for only one deep tile at a time.
  const bool deep = product.k > kLongestShallowK && card.major_version >= 8;
  return deep ? TileShape::kDeep : TileShape::kShallow;
}

// Turing takes the integer loops too: it has no float maximum that propagates NaN.
Loop choose_loop(const Card& card) {
  return card.major_version == 8 ? Loop::kPortable : Loop::kHopper;
}

bool lies_in_vectors(const Product& product, const Operand& operand) {
  const auto aligned = [&](Size stride) { return stride % vector_width(product) == 0; };
  return operand.k_stride == 1 && aligned(operand.line_stride) &&
         reinterpret_cast<std::uintptr_t>(operand.data) % kVectorBytes == 0 &&
         std::all_of(operand.batch.strides, operand.batch.strides + operand.batch.rank, aligned);
}

bool fits_int_offsets(const Product& product, Size line_stride) {
  return line_stride * kLargeSide + packed_pitch(product) < std::numeric_limits<int>::max() / 2;
}

Access entrywise_access(const Operand& operand) {
  if (operand.k_stride == 1) return Access::kAlongK;
  return operand.line_stride == 1 ? Access::kAlongLines : Access::kStrided;
}

bool repays_main_loop(const Product& product, const Operand& operand, const Operand& other) {
  return other.lines >= kLinesThatRepayPacking && operand.lines >= kLargeSide &&
         product.k > kLongestShallowK;
}

}  // namespace

Size packed_pitch(const Product& product) { return round_up(product.k, vector_width(product)); }

Size packed_entries(const Product& product, const Operand& operand) {
  return split_by_broadcast(operand.batch).distinct.count() * operand.lines * packed_pitch(product);
}

Size scratch_bytes(const Product& product, const Plan& plan) {
  const Size entries = (plan.a.pack ? packed_entries(product, product.a) : 0) +
                       (plan.b.pack ? packed_entries(product, product.b) : 0);
  return entries * size_of(product.dtype);
}

Plan choose_plan(const Product& product, const Card& card, const Overrides& overrides) {
  const bool a_in_vectors = lies_in_vectors(product, product.a);
  // The search reads whole vectors at the end of a line too.
  const bool a_searchable = a_in_vectors && product.k == packed_pitch(product) &&
                            fits_int_offsets(product, product.a.line_stride);
  const bool can_search =
      product.indices.data != nullptr && fits_int_offsets(product, packed_pitch(product));

  // b is never read in vectors in place, because its pairs must be swapped.
  bool pack_a = !a_in_vectors && repays_main_loop(product, product.a, product.b);
  bool pack_b = repays_main_loop(product, product.b, product.a);
  if (can_search) {
    const Size cost = kLaunchCost + packed_entries(product, product.b) +
                      (a_searchable ? 0 : packed_entries(product, product.a));
    if (product.outputs() * kEntriesRepaidPerSearch > cost) {
      pack_a = !a_searchable;
      pack_b = true;
    }
  }
  if (overrides.packing) {
    pack_b = overrides.packing == Packing::kAlways;
    pack_a = pack_b && !a_searchable;
  }

  return {.tile = overrides.tile.value_or(choose_tile(product, card)),
          .loop = overrides.loop.value_or(choose_loop(card)),
          .a = {pack_a, pack_a || a_in_vectors ? Access::kVectors : entrywise_access(product.a)},
          .b = {pack_b, pack_b ? Access::kVectors : entrywise_access(product.b)},
          .vector_search = can_search && pack_b && (pack_a || a_searchable)};
}

}  // namespace tropical::cuda
