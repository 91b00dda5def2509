// What comes before and after the real matrix product of factored.h.
//
// With each line of an operand shifted by its maximum, a term's exponential is a product of one
// factor from `a` and one from `b`, and its weight has a third from the output. So every sum is a
// real matrix product of two kinds of factors.
#pragma once

#include "contract/log_reductions.h"

namespace tropical::contract {

// The upper half of a float64: all its range, and 21 bits of its precision.
class ShortDouble {
 public:
  ShortDouble() = default;
  // NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.
  explicit TT_INLINE ShortDouble(double x)
      : bits_((bit_cast<Whole>(x) + (x == x ? Whole{1} << 31 : 0)) >> 32) {}
  // NOLINTEND(misc-redundant-expression)
  explicit TT_INLINE operator double() const { return bit_cast<double>(Whole{bits_} << 32); }

 private:
  using Whole = unsigned long long;

  unsigned bits_;
};

// The panels hold numbers of type Real, for entries of type S.
template <class S, class Real>
struct Range {
  using Factor = conditional_t<is_same_v<Real, float>, float, double>;
  static constexpr bool kSingle = is_same_v<Factor, float>;

  // Factors are scaled up by kScale, and those of finite entries never fall below kFloor. So a sum
  // is 0 only if all its terms are -inf, and none overflows or is subnormal.
  static constexpr Factor kScale = Factor(kSingle ? 0x1p44 : 0x1p480);
  static constexpr Factor kFloor = Factor(kSingle ? 0x1p-62 : 0x1p-500);
  // The floor adds under 2^-20 (2^-45 for float64 entries) to a sum above this times its terms.
  static constexpr Factor kLeastTrusted =
      kScale * kFloor * Factor(is_same_v<S, float> ? 0x1p20 : 0x1p45);
  static constexpr Factor kScaleOfWeights = Factor(kSingle ? 0x1p24 : 0x1p100);
  static constexpr Factor kLargestRatio = Factor(kSingle ? 0x1p88 : 0x1p940);

  // With a Factor's range, and the precision of S.
  static TT_INLINE Factor exponential(Factor x) {
#ifdef __CUDA_ARCH__
    if constexpr (!is_same_v<S, Factor>) {
      // Adding this rounds to a whole number, and leaves it in the lowest bits.
      constexpr double kRounder = 0x1.8p52;
      const double rounded = x * 1.4426950408889634 + kRounder;
      const auto small = static_cast<float>(x - (rounded - kRounder) * kLogTwo);
      const auto power_of_two = bit_cast<double>((bit_cast<BitsOf<double>>(rounded) + 1023) << 52);
      const double result = quick_exponential(small) * power_of_two;
      return x < kLeastExponent<double>    ? 0
             : x > -kLeastExponent<double> ? infinity<double>()
                                           : result;
    }
#endif
    return tropical::exponential(x);
  }
};

template <class S>
struct Shifts {
  S* of_a;
  S* of_b;

  TT_INLINE ExactSum<S> both(const auto& at) const {
    return ExactSum<S>::of(of_a[at[kShiftOfA]], of_b[at[kShiftOfB]]);
  }
};

template <class S>
struct ShiftedEntry {
  S entry;
  S shift;
  S weight;
};

// An operand as the left side of the terms. An absent one holds zeros, and absent weights ones.
template <class S>
struct ShiftedOperand {
  const S* a;
  const S* shifts;
  const S* weights;

  TT_INLINE ShiftedEntry<S> read(const auto& at) const {
    return {entry_or<S>(a, at[kA], 0), shifts[at[kShiftOfA]], entry_or<S>(weights, at[kX], 1)};
  }
};

// exp(entry - shift), scaled and weighted. It is 0 throughout a line whose shift is not finite.
template <class S, class Real>
struct OperandFactor : ShiftedOperand<S> {
  using Factor = typename Range<S, Real>::Factor;
  using Input = ShiftedEntry<S>;

  Factor scale;
  Factor floor;
  Ceiling* of_weights;  // May be null.

  TT_INLINE Factor operator()(const auto& /*at*/, const Input& input) const {
    const auto [entry, shift, weight] = input;
    if (of_weights != nullptr) of_weights->raise_to(static_cast<float>(magnitude(weight)));
    const Factor factor = max(Range<S, Real>::exponential(Factor{entry} - shift) * scale, floor);
    return is_finite(shift) && (entry > -infinity<S>()) ? factor * weight : 0;
  }
};

// The factor of an output. Where it is too large, the other two have lost terms that matter, or the
// sum could overflow: the output then gets 0, and is marked for repair.
template <class S, class Real>
struct OutputFactor {
  using Factor = typename Range<S, Real>::Factor;

  WeightsReduction<S> reduction;
  Shifts<S> shifts;

  struct Input {
    WeightedOutput<S> output;
    ExactSum<S> shift;
    float highest_weight;
  };

  TT_INLINE Input read(const auto& at) const {
    return {reduction.output(at), shifts.both(at), reduction.repairs.findings->weights.value()};
  }
  TT_INLINE Factor operator()(const auto& at, const Input& input) const {
    const auto [output, shift, highest_weight] = input;
    const Factor gap =
        ExactSum<Factor>{shift.high, shift.low}.minus({output.shift.high, output.shift.low});
    const Factor ratio = Range<S, Real>::exponential(gap) * output.share;
    const Factor factor = ratio * output.weight;
    const Factor largest = max(ratio, magnitude(factor) * max(highest_weight, 1.0F));
    const bool is_accurate =
        shift.high < infinity<S>() && is_finite(factor) && largest <= Range<S, Real>::kLargestRatio;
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
    panel[at[kScratch]] = static_cast<Real>(factor(at, input));
  }
};

// The real product, in one array for each split of its terms.
template <class Real>
struct Products {
  using Sum = typename Range<float, Real>::Factor;

  Real* data;
  Size splits;
  Size split_stride;

  TT_INLINE Real first(const auto& at) const { return data[at[kScratch]]; }
  TT_INLINE Sum with_the_rest(const auto& at, Real first) const {
    Compensated<Sum> total{static_cast<Sum>(first), 0};
    TT_KEEP_ROLLED
    for (Size split = 1; split < splits; ++split) {
      total.add(static_cast<Sum>(data[at[kScratch] + split * split_stride]));
    }
    return total.sum;
  }
};

// Takes the logarithm of each sum and undoes the shifts, or marks its output for repair.
template <class S, class Real>
struct FinishValues {
  using Factor = typename Range<S, Real>::Factor;

  Products<Real> products;
  Shifts<S> shifts;
  Outputs<S> outputs;
  Repairs repairs;
  Factor least_trusted;

  struct Input {
    Real first;
    ExactSum<S> shift;
  };

  TT_INLINE Input read(const auto& at) const { return {products.first(at), shifts.both(at)}; }
  TT_INLINE void write(const auto& at, const Input& input) const {
    constexpr Factor kUnscale = 1 / Range<S, Real>::kScale / Range<S, Real>::kScale;
    const Factor scaled = products.with_the_rest(at, input.first);
    Factor sum = scaled * kUnscale;
    ExactSum<S> shift = input.shift;
    bool is_accurate = (shift.high < infinity<S>()) & ((scaled == 0) | (scaled >= least_trusted));
    if (!is_same_v<S, Factor> && sum < 0x1p-20 && sum > 0) is_accurate &= move_into(shift, sum);
    repairs.mark(at, !is_accurate);
    if (!is_accurate) return;
    outputs.store(at,
                  scaled == 0 ? LogSum<S>::empty() : LogSum<S>{shift, {static_cast<S>(sum), 0}});
  }

 private:
  // Moves the exponent of a sum that is too small for S into the shift. Fails if that is too
  // coarse.
  static TT_INLINE bool move_into(ExactSum<S>& shift, Factor& sum) {
    const int twos = static_cast<int>(bit_cast<Size>(double{sum}) >> 52) - 1023;
    const S low = shift.low + static_cast<S>(twos) * S(kLogTwo);
    sum *= Range<S, Real>::exponential(Factor{shift.low} - low);
    shift = ExactSum<S>::of(shift.high, low);
    return sum > 0x1p-20 && sum < 0x1p20;
  }
};

// Multiplies by the factor that the product left out.
template <class S, class Real, class Factor, Array Result>
struct FinishWeights {
  Products<Real> products;
  Factor factor;
  WeightsReduction<S> reduction;
  typename Products<Real>::Sum unscale;

  struct Input {
    Real first;
    typename Factor::Input of_factor;
  };

  TT_INLINE Input read(const auto& at) const { return {products.first(at), factor.read(at)}; }
  TT_INLINE void write(const auto& at, const Input& input) const {
    const auto sum = products.with_the_rest(at, input.first);
    const auto left_out = factor(at, input.of_factor);
    // Scaled factors overflow with weights that a term's own would not.
    const bool needs_repair = Result == kOutput && !is_finite(sum);
    if (needs_repair) reduction.repairs.mark(at, true);
    reduction.put(at[Result], needs_repair ? 0 : static_cast<S>(left_out * unscale * sum));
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
