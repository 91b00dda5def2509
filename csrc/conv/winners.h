// From an output's index to the two entries of its winning term.
#pragma once

#include "conv/convolution.h"

namespace tropical::conv {

class Winners {
 public:
  // The convolution must have terms.
  explicit TT_INLINE Winners(const Scatter& scatter)
      : scatter_(scatter), terms_(scatter.convolution.terms()) {
    for (int i = 0; i < kAxes; ++i) {
      taps_[i] = BasicDivisor<int>(static_cast<int>(scatter.convolution.axes[i].taps));
      outputs_[i] = Divisor(scatter.convolution.axes[i].outputs);
    }
  }

  TT_INLINE const Scatter& scatter() const { return scatter_; }
  TT_INLINE Size terms() const { return terms_; }

  // A channel's outputs are numbered through the positions, and then through the images.
  TT_INLINE Point output(Size channel, Size number) const {
    Point output{.channel = channel};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto [rest, place] = outputs_[i].divide(number);
      output.along[i] = place;
      number = rest;
    }
    output.image = number;
    return output;
  }

  // kNoWinner unless it is in range.
  TT_INLINE int k_of(const Point& output) const {
    const Size offset = output.offset(scatter_.convolution.output_strides);
    const Size k = structured::number_at(scatter_.arrays.indices, offset);
    return static_cast<int>(k >= 0 && k < terms_ ? k : kNoWinner);
  }

  template <class S>
  TT_INLINE S amount_for_input(const Point& output) const {
    return scatter_.arrays.a.amount<S>(output.offset(scatter_.a_amount_strides));
  }
  template <class S>
  TT_INLINE S amount_for_weight(const Point& output) const {
    return scatter_.arrays.b.amount<S>(output.offset(scatter_.b_amount_strides));
  }

  template <class S>
  TT_INLINE void add_to_input(const Point& output, Size group, int k, S amount) const {
    const Convolution& convolution = scatter_.convolution;
    Point input{.image = output.image};
    bool is_inside = true;
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto [rest, tap] = taps_[i].divide(k);
      input.along[i] = convolution.axes[i].input_of(output.along[i], tap);
      is_inside = is_inside && convolution.axes[i].has(input.along[i]);
      k = rest;
    }
    input.channel = group * convolution.channels + k;
    if (is_inside) scatter_.arrays.a.add(input.offset(convolution.input_strides), amount);
  }

 private:
  Scatter scatter_;
  Size terms_;
  BasicDivisor<int> taps_[kAxes];
  Divisor outputs_[kAxes];
};

}  // namespace tropical::conv
