// What one output adds to an operand's gradient.
#pragma once

#include "problem.h"
#include "semiring.h"

namespace tropical {

template <class T>
struct Contribution {
  T* target;  // Null where the output has no winner.
  T amount;
};

template <class Semiring, class T>
class BatchScatter {
 public:
  TT_INLINE BatchScatter(const Scatter& scatter, Size batch)
      : scatter_(scatter),
        batch_(batch),
        gradient_(scatter.gradient.matrix<T>(batch)),
        other_(Semiring::kGradientReadsOperands ? scatter.other.matrix<const T>(batch) : nullptr) {}

  TT_INLINE Contribution<T> from_output(Size line, Size other_line) const {
    const Size position = scatter_.position(batch_, line, other_line);
    const Size k = scatter_.indices.load(position);
    // The indices come from the caller, and must never lead outside the tensors.
    if (k < 0 || k >= scatter_.k) return {nullptr, T(0)};
    T amount = static_cast<const T*>(scatter_.output_gradients)[position];
    if constexpr (Semiring::kGradientReadsOperands) {
      amount *= Semiring::derivative(other_[scatter_.other.offset(other_line, k)]);
    }
    return {gradient_ + scatter_.gradient.offset(line, k), amount};
  }

 private:
  const Scatter& scatter_;
  Size batch_;
  T* gradient_;
  const T* other_;
};

}  // namespace tropical
