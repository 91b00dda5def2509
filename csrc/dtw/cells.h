// What happens at one cell, on both devices. V is a double on CUDA, and a vector of them on the
// CPU.
//
// Sums along paths are doubles whatever the costs are, so their rounding does not grow with the
// length. As everywhere in the kernels they are scores, which are the negated distances.
#pragma once

#include "core/exp_log.h"
#include "dtw/job.h"
#include "reducers/best_with_index.h"

namespace tropical::dtw {

// Where a cell's best path comes from. Of equal ones the first wins.
enum Step : unsigned char { kDiagonal, kAbove, kLeft, kUnreachable };

// What a lane carries from one diagonal to the next.
template <class V>
struct Lane {
  V along;     // For the next cell of its own row.
  V diagonal;  // Has crossed, or will cross, to another row a diagonal later than `across`.
  V across;    // For the neighbouring lane.
};

// The probabilities of the two steps into a cell that are not its best. The best has the rest, so
// the three add up to 1 however they were rounded, and a gradient does not drift along a series.
// The two sign bits hold the best Step.
template <class W>
struct alignas(2 * sizeof(W)) Weights {
  using Bits = typename Lanewise<W>::Bits;
  static constexpr auto kSign = BitsOf<NumberOf<W>>{1} << (8 * sizeof(NumberOf<W>) - 1);

  W earlier;  // In the order of Step.
  W later;

  static TT_INLINE Weights unreachable() { return {-W{}, -W{}}; }

  static TT_INLINE auto has_sign(W x) { return (bit_cast<Bits>(x) & kSign) != 0; }
  static TT_INLINE W without_sign(W x) { return bit_cast<W>(bit_cast<Bits>(x) & ~kSign); }
  template <class Truth>
  static TT_INLINE W with_sign(W x, Truth is_set) {
    return is_set ? bit_cast<W>(bit_cast<Bits>(x) | kSign) : without_sign(x);
  }
};

// The recursion of the distances. W is the type in which it takes exponentials.
template <class Scoring, class W>
class Recursion {
  using Reducer = BestWithIndex<Scoring>;
  using V = typename Reducer::Value;
  using Index = typename Reducer::Index;

 public:
  explicit TT_INLINE Recursion(double temperature)
      : temperature_(temperature), inverse_(1 / max(temperature, 0x1p-1022)) {}

  static TT_INLINE Lane<V> start() {
    return {Scoring::start(), Scoring::start(), Scoring::start()};
  }

  // What lane 0 finds above it where the region has no cell. Paths set out from (-1, -1).
  static TT_INLINE double beyond(const Strip& strip, Size diagonal) {
    return strip.top == 0 && diagonal == -1 ? 0 : -infinity<double>();
  }

  template <class Truth>
  static TT_INLINE Index hard(Lane<V>& lane, V above, V cost, Truth is_inside) {
    const auto best = best_step(lane, above);
    const V score = best.score - cost;
    move_on(lane, above, score, is_inside);
    return score == Scoring::start() ? Index{} + int{kUnreachable} : best.k;
  }

  // LogSumExp is made for many terms. With three, the best is the shift and needs no exponential.
  template <class Truth>
  TT_INLINE Weights<W> soft(Lane<V>& lane, V above, V cost, Truth is_inside) const {
    const auto best = best_step(lane, above);
    const W earlier = ratio(best.k == int{kDiagonal} ? above : lane.diagonal, best.score);
    const W later = ratio(best.k == int{kLeft} ? above : lane.along, best.score);
    const W sum = (earlier + later) + 1;
    const V score = multiply_add(V(logarithm(sum)), constant<V>(temperature_), best.score - cost);
    move_on(lane, above, score, is_inside);

    const auto is_unreachable = score == Scoring::start();
    const W share = reciprocal(sum);
    return {Weights<W>::with_sign(earlier * share, (best.k == int{kAbove}) | is_unreachable),
            Weights<W>::with_sign(later * share, (best.k == int{kLeft}) | is_unreachable)};
  }

 private:
  static TT_INLINE typename Reducer::State best_step(const Lane<V>& lane, V above) {
    typename Reducer::State best{lane.diagonal, Index{} + int{kDiagonal}};
    Reducer::offer(best, above, Index{} + int{kAbove});
    Reducer::offer(best, lane.along, Index{} + int{kLeft});
    return best;
  }

  // Equal infinities count as equal numbers.
  TT_INLINE W ratio(V score, V best) const {
    const W gap = W((score - best) * inverse_);
    return quick_exponential<W>(score == best ? W{} : gap);
  }

  // An infinite cost would not keep NaN out of the cells beside the region.
  template <class Truth>
  static TT_INLINE void move_on(Lane<V>& lane, V above, V score, Truth is_inside) {
    const V kept = is_inside ? score : Scoring::start();
    lane = {kept, above, kept};
  }

  double temperature_;
  double inverse_;
};

// One cell of a product with the matrix of visits, which returns the cell's entry of the result.
// The plain product averages over the steps into the cell, and `received` comes from the lane
// above. The transposed one runs backward and shares out among them, and it comes from below.
template <bool Transposed, class V, class W>
TT_INLINE V visit_cell(Lane<V>& lane, V received, V amount, const Weights<W>& weights) {
  const auto above_is_best = Weights<W>::has_sign(weights.earlier);
  const auto left_is_best = Weights<W>::has_sign(weights.later);
  const V earlier = V(Weights<W>::without_sign(weights.earlier));
  const V later = V(Weights<W>::without_sign(weights.later));
  const V rest = (1 - earlier) - later;
  const V diagonal = (above_is_best | left_is_best) ? earlier : rest;
  const V above = above_is_best ? rest : (left_is_best ? later : earlier);
  const V left = left_is_best ? rest : later;

  const V sum = Transposed
                    ? (amount + lane.along) + received
                    : (amount + diagonal * lane.diagonal + left * lane.along) + above * received;
  const V result = (above_is_best & left_is_best) ? V{} : sum;
  if constexpr (Transposed) {
    lane = {left * result, diagonal * result, multiply_add(above, result, lane.diagonal)};
  } else {
    lane = {result, received, result};
  }
  return result;
}

// A cell that no path visits gets no gradient, even from a factor that is infinite or NaN.
TT_INLINE double scaled(double visits, double factor) { return visits == 0 ? 0 : visits * factor; }

// The NaN of a pair whose length is out of range.
TT_INLINE double no_distance() { return bit_cast<double>(0x7ff8ULL << 48); }

}  // namespace tropical::dtw
