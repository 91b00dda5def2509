// What one output adds to an operand's gradient.
#pragma once

#include "problem.h"
#include "scoring.h"

namespace tropical {

template <class Sum>
struct Contribution {
  Size k = kNoWinner;
  Sum amount = 0;
};

template <class Scoring>
class BatchScatter {
  using T = typename Scoring::Entry;
  using Operation = typename Scoring::Operation;

 public:
  using Sum = Widened<T>;

  TT_INLINE BatchScatter(const Scatter& scatter, Scoring scoring, Size batch)
      : scatter_(scatter),
        scoring_(scoring),
        batch_(batch),
        own_(Operation::kGradientReadsOperands ? scatter.own.matrix<const T>(batch) : nullptr),
        other_(Operation::kGradientReadsOperands ? scatter.other.matrix<const T>(batch) : nullptr) {
  }

  TT_INLINE Contribution<Sum> from_output(Size line, Size other_line) const {
    return scatter_.indices.visit(
        [&](const auto* indices) { return from_output(indices, line, other_line); });
  }

  // For loops that have looked up the width of the indices once.
  template <class Index>
  TT_INLINE Contribution<Sum> from_output(const Index* indices, Size line, Size other_line) const {
    const Size position = scatter_.position(batch_, line, other_line);
    const T gradient = static_cast<const T*>(scatter_.output_gradients)[position];
    return from_output(indices[position], gradient, line, other_line);
  }

  // For loops that read the outputs themselves.
  TT_INLINE Contribution<Sum> from_output(Size index, T gradient, Size line,
                                          Size other_line) const {
    // The indices come from the caller, and must never lead outside the tensors.
    Contribution<Sum> sent{index < 0 || index >= scatter_.k ? kNoWinner : index, widen(gradient)};
    if constexpr (Operation::kGradientReadsOperands) {
      const Size k = greater<Size>(sent.k, 0);
      sent.amount = Operation::pass_back(
          sent.amount, scoring_.to_score(own_[scatter_.own.offset(line, k)]),
          scoring_.to_score(other_[scatter_.other.offset(other_line, k)]), scatter_.own_is_left);
    }
    return sent;
  }

 private:
  const Scatter& scatter_;
  Scoring scoring_;
  Size batch_;
  const T* own_;
  const T* other_;
};

}  // namespace tropical
