// What one output adds to an operand's gradient.
#pragma once

#include "problem.h"
#include "semiring.h"

namespace tropical {

template <class T>
struct Contribution {
  Size k = kNoWinner;
  T amount = 0;
};

template <class Semiring, class T>
class BatchScatter {
 public:
  TT_INLINE BatchScatter(const Scatter& scatter, Size batch)
      : scatter_(scatter),
        batch_(batch),
        other_(Semiring::kGradientReadsOperands ? scatter.other.matrix<const T>(batch) : nullptr) {}

  TT_INLINE Contribution<T> from_output(Size line, Size other_line) const {
    return scatter_.indices.visit(
        [&](const auto* indices) { return from_output(indices, line, other_line); });
  }

  // For loops that have looked up the width of the indices once.
  template <class Index>
  TT_INLINE Contribution<T> from_output(const Index* indices, Size line, Size other_line) const {
    const Size position = scatter_.position(batch_, line, other_line);
    Contribution<T> sent{indices[position],
                         static_cast<const T*>(scatter_.output_gradients)[position]};
    // The indices come from the caller, and must never lead outside the tensors.
    if (sent.k < 0 || sent.k >= scatter_.k) sent.k = kNoWinner;
    if constexpr (Semiring::kGradientReadsOperands) {
      const Size k = greater<Size>(sent.k, 0);
      sent.amount *= Semiring::derivative(other_[scatter_.other.offset(other_line, k)]);
    }
    return sent;
  }

 private:
  const Scatter& scatter_;
  Size batch_;
  const T* other_;
};

}  // namespace tropical
