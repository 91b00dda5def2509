// From an output's index to the two entries of its winning term.
#pragma once

#include "conv/convolution.h"

namespace tropical::conv {

// The convolution must have terms, and an Integer must hold every offset.
template <class Integer>
class Winners {
 public:
  explicit TT_INLINE Winners(const Scatter& scatter)
      : scatter_(scatter),
        terms_(static_cast<int>(scatter.convolution.terms())),
        last_input_(scatter.convolution.last_input().offset(scatter.convolution.input_strides)) {
    for (int i = 0; i < kAxes; ++i) {
      taps_[i] = BasicDivisor<int>(static_cast<int>(scatter.convolution.axes[i].taps));
      outputs_[i] =
          BasicDivisor<Integer>(static_cast<Integer>(scatter.convolution.axes[i].outputs));
    }
  }

  TT_INLINE const Scatter& scatter() const { return scatter_; }
  TT_INLINE int terms() const { return terms_; }

  // A channel's outputs are numbered through the positions, and then through the images.
  TT_INLINE Point output(Integer channel, Integer number) const {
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
    const Size k = structured::number_at(
        scatter_.arrays.indices, output.offset_in<Offset>(scatter_.convolution.output_strides));
    return static_cast<int>(k >= 0 && k < terms_ ? k : kNoWinner);
  }

  template <class S>
  TT_INLINE S amount_for_input(const Point& output) const {
    return scatter_.arrays.a.amount<S>(output.offset_in<Offset>(scatter_.a_amount_strides));
  }
  template <class S>
  TT_INLINE S amount_for_weight(const Point& output) const {
    return scatter_.arrays.b.amount<S>(output.offset_in<Offset>(scatter_.b_amount_strides));
  }

  // The offset of an output's term 0 in the input, and that of term k from there. Both may wrap.
  using Offset = Unsigned<sizeof(Integer)>;

  TT_INLINE Offset window_of(const Point& output, Size group) const {
    const Convolution& c = scatter_.convolution;
    Point input{output.image, group * c.channels};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) input.along[i] = c.axes[i].input_of(output.along[i], 0);
    return input.offset_in<Offset>(c.input_strides);
  }

  TT_INLINE Offset within_window(int k) const {
    Point step{};
    TT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto [rest, tap] = taps_[i].divide(k);
      step.along[i] = tap * scatter_.convolution.axes[i].dilation;
      k = rest;
    }
    step.channel = k;
    return step.offset_in<Offset>(scatter_.convolution.input_strides);
  }

  // No product gives the index of a term in the padding, but even that stays inside the gradient.
  template <class S>
  TT_INLINE void add_to_input(Offset offset, S amount) const {
    if (offset <= last_input_) scatter_.arrays.a.add(offset, amount);
  }

 private:
  Scatter scatter_;
  int terms_;
  Offset last_input_;
  BasicDivisor<int> taps_[kAxes];
  BasicDivisor<Integer> outputs_[kAxes];
};

}  // namespace tropical::conv
