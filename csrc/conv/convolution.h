// A convolution as plain data. Its `a` is the input, and its `b` the contiguous weight. One with
// fewer than three dimensions has outer axes of size 1.
#pragma once

#include "reducers/best_with_index.h"
#include "structured/arrays.h"

namespace tropical::conv {

using structured::Interval;

constexpr int kAxes = 3;  // Columns, rows and depth.
// So k fits the indices of BestWithIndex, and no place along an axis overflows.
constexpr Size kMostTerms = Size{1} << 30;
constexpr Size kLongestStep = Size{1} << 30;

struct Axis {
  Size inputs;
  Size taps;
  Size outputs;
  Size stride;
  Size dilation;
  Size padding;  // Before the first input.

  // It lies in the padding unless has(input).
  TT_INLINE Size input_of(Size output, Size tap) const {
    return output * stride + tap * dilation - padding;
  }
  TT_INLINE bool has(Size input) const { return 0 <= input && input < inputs; }
  TT_INLINE bool is_padded() const { return padding > 0 || !has(input_of(outputs - 1, taps - 1)); }

  // The taps of an output that meet an input, and likewise the outputs of a tap.
  TT_INLINE Interval taps_of(Size output) const {
    return inside(input_of(output, 0), dilation, taps);
  }
  TT_INLINE Interval outputs_of(Size tap) const {
    return inside(input_of(0, tap), stride, outputs);
  }

  // The i below `count` for which first + i * step is an input.
  TT_INLINE Interval inside(Size first, Size step, Size count) const {
    const bool ends_inside = first + (count - 1) * step < inputs;
    return {first >= 0 ? 0 : ceil_div(-first, step),
            ends_inside ? count : ceil_div(max<Size>(inputs - first, 0), step)};
  }
};

// An entry of the input or the output, or the strides between entries.
struct Point {
  Size image;
  Size channel;
  Size along[kAxes];

  TT_INLINE Size offset(const Point& strides) const { return offset_in<Size>(strides); }

  // A GPU takes four times as long in 64 bits as in 32.
  template <class Integer>
  TT_INLINE Integer offset_in(const Point& strides) const {
    const auto times = [](Size x, Size y) { return Integer(x) * Integer(y); };
    return times(image, strides.image) + times(channel, strides.channel) +
           times(along[0], strides.along[0]) + times(along[1], strides.along[1]) +
           times(along[2], strides.along[2]);
  }
};

// Kernels only get one that has outputs.
struct Convolution {
  Size images;
  Size groups;
  Size channels;  // Of the input, in one group.
  Size filters;   // Likewise of the output.
  Axis axes[kAxes];
  Point input_strides;
  Point output_strides;  // Also of the indices and the normalizers.
  Point addend_strides;

  TT_INLINE Size window() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  TT_INLINE Size terms() const { return channels * window(); }
  TT_INLINE Size positions() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  TT_INLINE Size outputs() const { return images * groups * filters * positions(); }

  TT_INLINE Point last_input() const {
    return {images - 1,
            groups * channels - 1,
            {axes[0].inputs - 1, axes[1].inputs - 1, axes[2].inputs - 1}};
  }
  TT_INLINE Point last_output() const {
    return {images - 1,
            groups * filters - 1,
            {axes[0].outputs - 1, axes[1].outputs - 1, axes[2].outputs - 1}};
  }

  TT_INLINE Size k_of(Size channel, const Size (&taps)[kAxes]) const {
    return ((channel * axes[2].taps + taps[2]) * axes[1].taps + taps[1]) * axes[0].taps + taps[0];
  }

  // The same terms in the same order. Kernels run along the columns, so an axis that has only one
  // entry makes way there.
  TT_INLINE Convolution simplified() const {
    Convolution c = *this;
    for (Axis& axis : c.axes) {
      if (axis.outputs == 1) axis.stride = 1;
    }
    const auto rotate = [](auto& along) {
      const auto first = along[0];
      along[0] = along[1];
      along[1] = along[2];
      along[2] = first;
    };
    for (int turn = 1; turn < kAxes && c.axes[0].outputs == 1 && c.axes[0].taps == 1; ++turn) {
      rotate(c.axes);
      rotate(c.input_strides.along);
      rotate(c.output_strides.along);
      rotate(c.addend_strides.along);
    }
    return c;
  }

  // The lowest k of an output's terms, or kNoWinner.
  TT_INLINE Size first_k(const Point& output) const {
    Size taps[kAxes];
    bool has_terms = channels > 0;
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const Interval present = axes[i].taps_of(output.along[i]);
      taps[i] = present.begin;
      has_terms = has_terms && present.count() > 0;
    }
    return has_terms ? k_of(0, taps) : kNoWinner;
  }
};

struct Product {
  structured::ProductArrays arrays;
  Convolution convolution;
};

struct WeightSums {
  structured::WeightArrays arrays;
  Convolution convolution;
  structured::Onto onto;
};

// The gradient of the input has the convolution's input strides.
struct Scatter {
  structured::ScatterArrays arrays;
  Convolution convolution;
  Point a_amount_strides;
  Point b_amount_strides;
};

}  // namespace tropical::conv
