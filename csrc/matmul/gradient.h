// What one output adds to an operand's gradient, and the merge of a gradient's partial sums.
#pragma once

#include "matmul/product.h"
#include "reducers/sum.h"

namespace tropical {

template <class Sum>
struct Contribution {
  Size k = kNoWinner;
  Sum amount = 0;
};

// The derivative of one batch's terms by the entries of one operand.
template <class Scoring>
class Derivative {
  using T = typename Scoring::Entry;
  using Operation = typename Scoring::Operation;
  static constexpr bool kReads = Operation::kGradientReadsOperands;

 public:
  TT_INLINE Derivative(Scoring scoring, const Operand& own, const Operand& other, bool own_is_left,
                       Size batch)
      : scoring_(scoring),
        own_is_left_(own_is_left),
        own_(own),
        other_(other),
        own_matrix_(kReads ? own.matrix<const T>(batch) : nullptr),
        other_matrix_(kReads ? other.matrix<const T>(batch) : nullptr) {}

  // `k` is in range, or kNoWinner.
  TT_INLINE Contribution<Widened<T>> send(T gradient, Size line, Size other_line, Size k) const {
    if constexpr (kReads) {
      const Size real_k = max<Size>(k, 0);
      const auto own = scoring_.to_score(own_matrix_[own_.offset(line, real_k)]);
      const auto other = scoring_.to_score(other_matrix_[other_.offset(other_line, real_k)]);
      return {k, Operation::gradient_to(widen(gradient), own, other, own_is_left_)};
    } else {
      return {k, widen(gradient)};
    }
  }

 private:
  Scoring scoring_;
  bool own_is_left_;
  const Operand& own_;
  const Operand& other_;
  const T* own_matrix_;
  const T* other_matrix_;
};

// The indices come from the caller, and must never lead outside the tensors.
TT_INLINE Size checked_index(Size index, Size k) {
  return index < 0 || index >= k ? kNoWinner : index;
}

// What the outputs of one batch contribute to the gradient of a Scatter.
template <class Scoring>
class BatchScatter {
  using T = typename Scoring::Entry;

 public:
  using Sum = Widened<T>;

  TT_INLINE BatchScatter(const Scatter& scatter, Scoring scoring, Size batch)
      : scatter_(scatter),
        batch_(batch),
        derivative_(scoring, scatter.own, scatter.other, scatter.own_is_left, batch) {}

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
    return derivative_.send(gradient, line, other_line, checked_index(index, scatter_.k));
  }

 private:
  const Scatter& scatter_;
  Size batch_;
  Derivative<Scoring> derivative_;
};

// For merge_splits: the partial sums of a gradient whose outputs were split. It rounds once, to T.
template <class T>
struct SplitGradient {
  using State = Widened<T>;

  const State* partials;
  Size pitch;  // From one split's to the next.
  Size splits;
  Size entries;
  T* gradient;

  static TT_INLINE Sum<T> reducer() { return {}; }
  TT_INLINE Size outputs() const { return entries; }
  static TT_INLINE bool wants(Size /*entry*/) { return true; }
  TT_INLINE State partial(Size split, Size entry) const { return partials[split * pitch + entry]; }
  TT_INLINE void store(Size entry, State sum) const { gradient[entry] = Sum<T>::store(sum); }
};

}  // namespace tropical
