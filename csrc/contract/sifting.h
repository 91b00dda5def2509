// Finds the few terms that matter in sums whose entries are too wide for the real product.
//
// Each side of a term gets a score in float32, such that the logarithm of the term's size is their
// sum, plus a number that belongs to its result. A kernel runs through those sums as a product in
// max_plus would, and forms only the terms that lie within a window below the best.
#pragma once

#include "contract/factors.h"

namespace tropical::contract {

// Scores beyond this size are not sifted. An infinite one stands for anything that is not finite.
constexpr float kLargestScore = 0x1p90F;

// What a result adds to its scores depends on the shifts.
constexpr int kSiftedArrays = kShiftOfB + 1;

// Otherwise no score is positive, and a result has no floor until its terms raise it.
template <class Reduction>
constexpr bool kSumsWeights = requires(Reduction reduction) { reduction.normalizers; };

template <class S>
TT_INLINE S log_of_size(S weight) {
  return weight == 1 ? 0 : logarithm(magnitude(weight));
}

template <class S>
struct OperandScore : ShiftedOperand<S> {
  using Input = ShiftedEntry<S>;

  TT_INLINE S operator()(const Input& input) const {
    const auto [entry, shift, weight] = input;
    // Terms that overflow share their output equally, whatever their scores.
    if (!(2 * shift < infinity<S>()) || !is_finite(weight)) return infinity<S>();
    return entry == -infinity<S>() ? entry : (entry - shift) + log_of_size(weight);
  }
};

// It is -inf unless the output is marked for repair.
template <class S>
struct OutputScore {
  WeightsReduction<S> reduction;
  Shifts<S> shifts;

  struct Input {
    WeightedOutput<S> output;
    ExactSum<S> shift;
    bool is_marked;
  };

  TT_INLINE Input read(const auto& at) const {
    return {reduction.output(at), shifts.both(at), reduction.repairs.has(at)};
  }
  TT_INLINE S operator()(const Input& input) const {
    const auto [output, shift, is_marked] = input;
    if (!is_marked || output.weight == 0) return -infinity<S>();
    const S gap = shift.minus(output.shift);
    const S score = gap + logarithm(output.share) + log_of_size(output.weight);
    const bool are_finite = is_finite(shift.high) && is_finite(output.shift.high);
    const bool is_precise = magnitude(shift.low) < max<S>(gap, 0x1p20);
    return are_finite && is_precise && is_finite(score) ? score : infinity<S>();
  }
};

template <class Score>
struct PackingOfScores {
  Score score;
  float* panel;
  Repairs repairs;
  int side;

  TT_INLINE bool has_work() const { return !repairs.is_empty(); }
  TT_INLINE auto read(const auto& at) const { return score.read(at); }
  TT_INLINE void write(const auto& at, const typename Score::Input& input) const {
    const auto own = static_cast<float>(score(input));
    panel[at[kScratch]] = own;
    repairs.findings->scores[side].raise_to(own);
  }
};

// Tells which terms matter, by their sums: the two scores less `headroom`. No sum is positive, so
// the rounding of a sum and its scores is in proportion to the sum and the headroom.
class Window {
 public:
  // `width` is how far below a result's best term the others cannot matter even together.
  TT_INLINE Window(const Findings& findings, float width)
      : headroom_((findings.scores[0].value() + findings.scores[1].value()) * (1 + kRounding)),
        width_(width + 4 * kRounding * headroom_) {}

  TT_INLINE bool is_usable() const { return headroom_ < kLargestScore; }
  TT_INLINE float headroom() const { return headroom_; }

  // The sum at or below which no term matters, given the sum of one term.
  TT_INLINE float floor_below(float sum) const { return sum * (1 + kRounding) - width_; }

  // Likewise, given what the result adds to its scores: the terms underflow.
  template <class S>
  TT_INLINE float floor_given(S own) const {
    constexpr S kSubnormal = is_same_v<S, float> ? 18 : 38;
    const auto floor = static_cast<float>(kLeastExponent<S> - kSubnormal - own);
    if (!(floor < infinity<float>())) return floor > 0 ? floor : -infinity<float>();
    return floor - magnitude(floor) * kRounding - headroom_ * (1 + 4 * kRounding);
  }

  // Lower sums may have been rounded to -inf.
  static TT_INLINE bool can_trust(float floor) { return floor > -kLargestScore; }

 private:
  static constexpr float kRounding = 0x1p-19F;

  float headroom_;
  float width_;
};

template <class S>
struct Sieve {
  PanelShape shape;
  float* left;  // Laid out as in Panels.
  float* right;
  void* spare;  // At least a byte for each result.
  Shifts<S> shifts;
  const Findings* findings;

  static TT_INLINE float width_for(Size terms) {
    constexpr float kDigits = is_same_v<S, float> ? 15 : 33;  // About log(1 / epsilon).
    return kDigits + logarithm(static_cast<float>(terms));
  }
  TT_INLINE Window window() const { return {*findings, width_for(shape.terms)}; }

  // What a result adds to the scores of its terms, or +inf if that is not known.
  TT_INLINE S own(const LogReduction<S>& /*reduction*/, const auto& /*at*/) const {
    return infinity<S>();
  }
  TT_INLINE S own(const OntoOutputs<S>& reduction, const auto& at) const {
    const OutputScore<S> score{reduction, shifts};
    return score(score.read(at));
  }
  TT_INLINE S own(const OntoOperand<S>& reduction, const auto& at) const {
    const OperandScore<S> score{{reduction.a, shifts.of_a, nullptr}};
    return score(score.read(at));
  }
};

}  // namespace tropical::contract
