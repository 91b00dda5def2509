// A convolution's terms as the Boxes of structured/boxes.h: those of each output, of each entry of
// the input, or of each entry of the weight. No box holds a term in the padding.
#pragma once

#include "conv/convolution.h"
#include "structured/boxes.h"

namespace tropical::conv {

using structured::Box;
using structured::kBoxRank;
using structured::Place;

struct Term {
  Size image;
  Size group;
  Size channel;  // In the group, like the filter.
  Size filter;
  Size outputs[kAxes];
  Size taps[kAxes];
};

// The members that the three kinds share. With Mirrored, the weight is `a`.
template <bool Mirrored>
struct Windows {
  Convolution convolution;
  Size results;
  Place steps[kBoxRank];
  Size longest[kBoxRank];

 protected:
  // A result's number counts through the three axes, and through two further numbers.
  struct Digits {
    Size along[kAxes];
    Size inner;
    Size outer;
  };

  TT_INLINE Windows(const Convolution& of, Size Axis::* length, Size inners, Size outers)
      : convolution(of), results(inners * outers), inners_(max<Size>(inners, 1)) {
    for (int i = 0; i < kAxes; ++i) {
      results *= of.axes[i].*length;
      lengths_[i] = Divisor(max<Size>(of.axes[i].*length, 1));
    }
  }

  TT_INLINE Digits digits_of(Size result, bool inner_is_first = false) const {
    Digits digits{};
    const auto take = [&](const Divisor& divisor) {
      const auto [rest, digit] = divisor.divide(result);
      result = rest;
      return digit;
    };
    if (inner_is_first) digits.inner = take(inners_);
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) digits.along[i] = take(lengths_[i]);
    if (!inner_is_first) digits.inner = take(inners_);
    digits.outer = result;
    return digits;
  }

  TT_INLINE Place place(const Term& term) const {
    const Convolution& c = convolution;
    Point input{term.image, term.group * c.channels + term.channel};
    Point output{term.image, term.group * c.filters + term.filter};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      input.along[i] = c.axes[i].input_of(term.outputs[i], term.taps[i]);
      output.along[i] = term.outputs[i];
    }
    const Size k = c.k_of(term.channel, term.taps);
    const Size x = input.offset(c.input_strides);
    const Size weight = output.channel * c.terms() + k;
    return structured::place_of(Mirrored ? weight : x, Mirrored ? x : weight,
                                output.offset(c.output_strides), output.offset(c.addend_strides),
                                k);
  }

  TT_INLINE void set_axis(int axis, Size most, const Term& step) {
    longest[axis] = most;
    steps[axis] = place(step).moved(place({}), -1);
  }

 private:
  Divisor lengths_[kAxes];
  Divisor inners_;
};

struct OutputWindows : Windows<false> {
  static constexpr const char* kName = "conv::OutputWindows";
  static constexpr bool kIsAlongTerms = false;

  explicit TT_INLINE OutputWindows(const Convolution& c)
      : Windows(c, &Axis::outputs, c.groups * c.filters, c.images), filters_(c.filters) {
    for (int i = 0; i < kAxes; ++i) {
      Term step{};
      step.taps[i] = 1;
      set_axis(i, c.axes[i].taps, step);
    }
    set_axis(kAxes, c.channels, {.channel = 1});
  }

  TT_INLINE Box box(Size result) const {
    const Digits digits = digits_of(result, convolution.output_strides.channel == 1);
    const auto [group, filter] = filters_.divide(digits.inner);
    Term first{.image = digits.outer, .group = group, .filter = filter};
    Box box{};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const Interval taps = convolution.axes[i].taps_of(digits.along[i]);
      first.outputs[i] = digits.along[i];
      first.taps[i] = taps.begin;
      box.counts[i] = taps.count();
    }
    box.counts[kAxes] = convolution.channels;
    box.corner = place(first);
    return box;
  }

 private:
  Divisor filters_;
};

// The taps that meet one input lie a period apart, and their outputs go backwards.
struct InputWindows : Windows<false> {
  static constexpr const char* kName = "conv::InputWindows";
  static constexpr bool kIsAlongTerms = false;

  explicit TT_INLINE InputWindows(const Convolution& c)
      : Windows(c, &Axis::inputs, c.groups * c.channels, c.images), channels_(c.channels) {
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = c.axes[i];
      const auto [common, inverse] = extended_euclid(axis.dilation, axis.stride);
      commons_[i] = common;
      periods_[i] = axis.stride / common;
      // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): common divides a positive stride.
      inverses_[i] = inverse % periods_[i] + periods_[i];
      Term step{};
      step.taps[i] = periods_[i];
      step.outputs[i] = -axis.dilation / common;
      set_axis(i, min(ceil_div(axis.taps, periods_[i]), axis.outputs), step);
    }
    set_axis(kAxes, c.filters, {.filter = 1});
  }

  TT_INLINE Box box(Size result) const {
    const Digits digits = digits_of(result);
    const auto [group, channel] = channels_.divide(digits.inner);
    Term first{.image = digits.outer, .group = group, .channel = channel};
    Box box{};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto& [inputs, taps, outputs, stride, dilation, padding] = convolution.axes[i];
      const Size reach = digits.along[i] + padding;  // It is output * stride + tap * dilation.
      const Size last = min(taps - 1, reach / dilation);
      Size tap = ceil_div(max<Size>(reach - (outputs - 1) * stride, 0), dilation);
      if (const Size period = periods_[i]; stride > 1) {
        const Size wanted = reach / commons_[i] % period * inverses_[i] % period;
        tap = reach % commons_[i] == 0 ? tap + (wanted + period - tap % period) % period : last + 1;
      }
      box.counts[i] = tap <= last ? (last - tap) / periods_[i] + 1 : 0;
      first.taps[i] = tap;
      first.outputs[i] = (reach - tap * dilation) / stride;
    }
    box.counts[kAxes] = convolution.filters;
    box.corner = place(first);
    // Without terms, the corner must still lie at this input.
    const Point input{
        digits.outer, digits.inner, {digits.along[0], digits.along[1], digits.along[2]}};
    box.corner.of[kA] = box.corner.of[kX] = input.offset(convolution.input_strides);
    return box;
  }

 private:
  struct Bezout {
    Size common;  // The greatest divisor of x and y.
    Size factor;  // x * factor is that, modulo y.
  };

  static TT_INLINE Bezout extended_euclid(Size x, Size y) {
    Bezout earlier{x, 1};
    for (Bezout later{y, 0}; later.common != 0;) {
      const Size times = earlier.common / later.common;
      const Bezout next{earlier.common - times * later.common,
                        earlier.factor - times * later.factor};
      earlier = later;
      later = next;
    }
    return earlier;
  }

  Divisor channels_;
  Size commons_[kAxes];  // Of the stride and the dilation.
  Size periods_[kAxes];
  Size inverses_[kAxes];  // Of dilation / common, modulo the period.
};

struct WeightWindows : Windows<true> {
  static constexpr const char* kName = "conv::WeightWindows";
  static constexpr bool kIsAlongTerms = true;

  explicit TT_INLINE WeightWindows(const Convolution& c)
      : Windows(c, &Axis::taps, c.channels, c.groups * c.filters), filters_(c.filters) {
    for (int i = 0; i < kAxes; ++i) {
      Term step{};
      step.outputs[i] = 1;
      set_axis(i, c.axes[i].outputs, step);
    }
    set_axis(kAxes, c.images, {.image = 1});
  }

  TT_INLINE Box box(Size result) const {
    const Digits digits = digits_of(result);
    const auto [group, filter] = filters_.divide(digits.outer);
    Term first{.group = group, .channel = digits.inner, .filter = filter};
    Box box{};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const Interval outputs = convolution.axes[i].outputs_of(digits.along[i]);
      first.outputs[i] = outputs.begin;
      first.taps[i] = digits.along[i];
      box.counts[i] = outputs.count();
    }
    box.counts[kAxes] = convolution.images;
    box.corner = place(first);
    return box;
  }

 private:
  Divisor filters_;
};

// Calls sum<whether it is onto the outputs>(arrays, boxes).
template <class Sum>
void visit_windows(const WeightSums& sums, const Sum& sum) {
  const auto& [arrays, convolution, onto] = sums;
  if (onto == structured::Onto::kOutputs) {
    sum.template operator()<true>(arrays, OutputWindows(convolution));
  } else if (onto == structured::Onto::kLeft) {
    sum.template operator()<false>(arrays, InputWindows(convolution));
  } else {
    sum.template operator()<false>(arrays.mirrored(), WeightWindows(convolution));
  }
}

}  // namespace tropical::conv
