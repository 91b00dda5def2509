// What comes before and after the real matrix product of factored.h.
//
// With each line of an operand shifted by its maximum, a term's exponential is a product of one
// factor from `a` and one from `b`, and its weight has a third from the output. So every sum is a
// real matrix product of two kinds of factors.
#pragma once

#include "contract/log_reductions.h"

namespace tropical::contract {

// Factors are scaled up by kScale, and those of finite entries never fall below kFloor. So a sum is
// 0 only if all its terms are -inf, and none overflows or is subnormal.
template <class S, bool Single = is_same_v<S, float>>
struct Range {
  static constexpr S kScale = S(Single ? 0x1p44 : 0x1p480);
  static constexpr S kFloor = S(Single ? 0x1p-62 : 0x1p-500);
  // In float32, a sum above this times its number of terms owes the floor under 2^-20 of itself.
  static constexpr S kLeastTrusted = kScale * kFloor * S(Single ? 0x1p20 : 0x1p45);
  static constexpr S kScaleOfWeights = S(Single ? 0x1p24 : 0x1p100);
  static constexpr S kLargestRatio = S(Single ? 0x1p88 : 0x1p940);
};

template <class S>
struct Shifts {
  S* of_a;
  S* of_b;

  TT_INLINE ExactSum<S> both(const auto& at) const {
    return ExactSum<S>::of(of_a[at[kShiftOfA]], of_b[at[kShiftOfB]]);
  }
};

// exp(entry - shift), scaled and weighted. It is 0 throughout a line whose shift is not finite.
template <class S>
struct OperandFactor {
  const S* a;
  const S* shifts;
  const S* weights;
  S scale;
  S floor;

  struct Input {
    S entry;
    S shift;
    S weight;
  };

  TT_INLINE Input read(const auto& at) const {
    return {entry_or<S>(a, at[kA], 0), shifts[at[kShiftOfA]], entry_or<S>(weights, at[kX], 1)};
  }
  TT_INLINE S operator()(const auto& /*at*/, const Input& input) const {
    const auto [entry, shift, weight] = input;
    const S factor = max(exponential(entry - shift) * scale, floor);
    return is_finite(shift) && (entry > -infinity<S>()) ? factor * weight : 0;
  }
};

// The factor of an output. Where it is too large, the other two have lost terms that matter: the
// output then gets 0, and is marked for repair.
template <class S>
struct OutputFactor {
  WeightsReduction<S> reduction;
  Shifts<S> shifts;

  struct Input {
    WeightedOutput<S> output;
    ExactSum<S> shift;
  };

  TT_INLINE Input read(const auto& at) const { return {reduction.output(at), shifts.both(at)}; }
  TT_INLINE S operator()(const auto& at, const Input& input) const {
    const auto [output, shift] = input;
    const S ratio = exponential(shift.minus(output.shift)) * output.share;
    const S factor = ratio * output.weight;
    const bool is_accurate = shift.high < infinity<S>() && is_finite(factor) &&
                             max(ratio, magnitude(factor)) <= Range<S>::kLargestRatio;
    reduction.repairs.mark(at, !is_accurate & (output.weight != 0));
    return is_accurate ? factor : 0;
  }
};

template <class Factor, class Real>
struct Packing {
  Factor factor;
  Real* panel;

  TT_INLINE auto read(const auto& at) const { return factor.read(at); }
  TT_INLINE void write(const auto& at, const typename Factor::Input& input) const {
    panel[at[kScratch]] = factor(at, input);
  }
};

// The real product, in one array for each split of its terms.
template <class Real>
struct Products {
  Real* data;
  Size splits;
  Size split_stride;

  TT_INLINE Real first(const auto& at) const { return data[at[kScratch]]; }
  TT_INLINE Real with_the_rest(const auto& at, Real first) const {
    Compensated<Real> total{first, 0};
    TT_KEEP_ROLLED
    for (Size split = 1; split < splits; ++split) {
      total.add(data[at[kScratch] + split * split_stride]);
    }
    return total.sum;
  }
};

// Takes the logarithm of each sum and undoes the shifts, or marks its output for repair.
template <class S, class Real>
struct FinishValues {
  Products<Real> products;
  Shifts<S> shifts;
  Outputs<S> outputs;
  Repairs repairs;
  S least_trusted;

  struct Input {
    Real first;
    ExactSum<S> shift;
  };

  TT_INLINE Input read(const auto& at) const { return {products.first(at), shifts.both(at)}; }
  TT_INLINE void write(const auto& at, const Input& input) const {
    constexpr S kUnscale = 1 / Range<S>::kScale / Range<S>::kScale;
    const auto sum = static_cast<S>(products.with_the_rest(at, input.first));
    const ExactSum<S> shift = input.shift;
    const bool is_accurate = (shift.high < infinity<S>()) & ((sum == 0) | (sum >= least_trusted));
    repairs.mark(at, !is_accurate);
    if (!is_accurate) return;
    outputs.store(at, sum == 0 ? LogSum<S>::empty() : LogSum<S>{shift, {sum * kUnscale, 0}});
  }
};

// Multiplies by the factor that the product left out.
template <class S, class Real, class Factor, Array Result>
struct FinishWeights {
  Products<Real> products;
  Factor factor;
  WeightsReduction<S> reduction;
  S unscale;

  struct Input {
    Real first;
    typename Factor::Input of_factor;
  };

  TT_INLINE Input read(const auto& at) const { return {products.first(at), factor.read(at)}; }
  TT_INLINE void write(const auto& at, const Input& input) const {
    const auto sum = static_cast<S>(products.with_the_rest(at, input.first));
    const S left_out = factor(at, input.of_factor);
    // Scaled factors overflow with weights that a term's own would not.
    const bool needs_repair = Result == kOutput && !is_finite(sum);
    if (needs_repair) reduction.repairs.mark(at, true);
    reduction.put(at[Result], needs_repair ? 0 : left_out * unscale * sum);
  }
};

// Rows of the panels and of the products are padded to a multiple of this.
constexpr int kPanelUnit = 4;

// The real product takes two batches of panels: matrices with a row for every term.
struct PanelShape {
  Size batches;
  Size rows;
  Size columns;
  Size terms;
  Size split_terms;  // Each split of this many has products of its own.

  TT_INLINE Size row_pitch() const { return round_up(rows, kPanelUnit); }
  TT_INLINE Size column_pitch() const { return round_up(columns, kPanelUnit); }
  TT_INLINE Size splits() const { return ceil_div(terms, split_terms); }
  TT_INLINE Size left_entries() const { return batches * terms * row_pitch(); }
  TT_INLINE Size right_entries() const { return batches * terms * column_pitch(); }
  TT_INLINE Size split_entries() const { return batches * rows * column_pitch(); }
};

template <class Real>
struct Panels {
  PanelShape shape;
  Real* left;      // batches x terms x row_pitch
  Real* right;     // batches x terms x column_pitch
  Real* products;  // splits x batches x rows x column_pitch
};

}  // namespace tropical::contract
