// Decides from shapes whether a product is worth probing, and lays out its pruned form.
#include "matmul/cpu/pruned/pruned.h"

namespace tropical::cpu::pruned {
namespace {

// The cycles, as dense_plan.cpp counts them, of a probe that decides against pruning. Most of those
// end after a few outputs.
double wasted_probe(const Product& product) {
  constexpr double kLines = 64;
  constexpr double kPerLine = 4000;
  const auto reading = [](const Operand& operand) { return operand.k_stride == 1 ? 3 : 10; };
  return kLines * (kPerLine + real(product.k) * (reading(product.a) + reading(product.b)));
}

// The number of candidates in a line at which pruning takes so many cycles.
double affordable_candidates(const Product& product, const Plan& blocks, int vector_bytes,
                             double cycles) {
  const bool indexed = product.wants_indices();
  const bool rounds = indexed && is_float(product.dtype) && size_of(product.dtype) == 2;
  const double words = real(widened_size(product.dtype)) / 4;
  const double outputs = real(product.outputs());
  const double packed = real(product.batches) * real(product.k) *
                        (real(product.a.lines) * real(blocks.columns.parts()) +
                         real(product.b.lines) * real(blocks.rows.parts()));
  const double lines = real(distinct_lines(product.a) + distinct_lines(product.b));
  const double fixed = 4 * wasted_probe(product) + (indexed ? 6 : 3) * outputs +
                       words * (1.2 * packed + (2 * real(product.k) + 2000) * lines);
  const double per_vector = rounds ? 4 : indexed ? 2.2 : 1.6;
  return (cycles - fixed) / (2 * outputs * words * 4 / vector_bytes * per_vector);
}

// Panels are packed once for each block, so blocks are large.
Plan plan_blocks(const Product& product, Machine machine, Size longest_side) {
  const Size side = Layout(product, machine.vector_bytes, 1, 1).side;
  Plan blocks{{},
              {product.batches, 1, 1},
              {product.a.lines, side, longest_side},
              {product.b.lines, side, longest_side},
              {product.k, 1, kMaxDepth},
              machine.threads};
  balance(blocks);
  return blocks;
}

}  // namespace

ListBytes::ListBytes(const Product& product, const Operand& operand, Size list_pitch)
    : lines(distinct_lines(operand)),
      // The padding keeps the lines that are written together in different cache sets.
      copy_pitch(round_up(product.k, 32) + 32),
      copy(operand.k_stride == 1 ? 0 : lines * copy_pitch * size_of(product.dtype)),
      cuts(round_up(lines * 2 * widened_size(product.dtype), 64)),
      candidates(round_up(lines * list_pitch * 2 * widened_size(product.dtype), 64)) {}

Size PrunedPlan::probing_bytes(const Product& product) const {
  return 2 * padded_line_bytes(product) + blocks.workers * probe_bytes(product);
}

Size PrunedPlan::scratch_bytes(const Product& product) const {
  const Size pitch = list_pitch();
  return probing_bytes(product) + ListBytes(product, product.a, pitch).total() +
         ListBytes(product, product.b, pitch).total() + blocks.workers * layout.bytes;
}

std::optional<PrunedPlan> plan_pruning(const Product& product, const Plan& dense, int vector_bytes,
                                       Overrides forced, Size most_scratch_bytes) {
  constexpr double kAffordableLoss = 0.04;
  constexpr Size kLongestSide = 1024;
  constexpr Size kShortestSide = 128;
  const bool always = forced.pruning == When::kAlways;
  if (!always && (forced.pruning || forced.kernel || forced.split ||
                  wasted_probe(product) > kAffordableLoss * dense.cycles)) {
    return {};
  }
  if (!pruning::can_prune(product) || product.k > kMaxDepth) return {};

  // Smaller blocks need less scratch memory.
  for (Size side = kLongestSide; side >= kShortestSide; side /= 2) {
    const Plan blocks = plan_blocks(product, {dense.workers, vector_bytes}, side);
    const double cycles = pruning::kShareOfDense * dense.cycles * blocks.workers / dense.workers;
    const double most = affordable_candidates(product, blocks, vector_bytes, cycles);
    if (!always && !pruning::is_worth_a_look(product.k, most)) break;
    const PrunedPlan plan{blocks,
                          {product, vector_bytes, blocks.rows.longest(), blocks.columns.longest()},
                          pruning::make_ladder(product.k, most, always)};
    const Size bytes = plan.scratch_bytes(product);
    if (always || (bytes <= most_scratch_bytes && real(bytes) <= product_bytes(product))) {
      return plan;
    }
  }
  return {};
}

}  // namespace tropical::cpu::pruned
